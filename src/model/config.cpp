#include "model/config.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/encoding.h"
#include "model/limits.h"

namespace caravan {
namespace {

bool is_integer(const Json& value) { return value.is_number_integer(); }
bool is_number(const Json& value) { return value.is_number(); }
bool is_boolean(const Json& value) { return value.is_boolean(); }
bool is_string(const Json& value) { return value.is_string(); }

template <bool (*kIsKind)(const Json&)>
bool is_list(const Json& value) {
  return value.is_array() && std::all_of(value.begin(), value.end(), kIsKind);
}

}  // namespace

Config::Config(const Json& object, const char* name, const Family* family) : object_(&object), family_(family) {
  if (!object.is_object()) fail("{} must hold an object.", name);
}

Config Config::parsed(std::string_view text) {
  auto object = std::make_shared<const Json>(Json::parse(text));
  Config config(*object, "A family's default");
  config.owned_ = std::move(object);
  return config;
}

std::vector<std::string> Config::keys() const {
  std::vector<std::string> names;
  for (const auto& [name, value] : object_->get_ref<const Json::object_t&>()) names.push_back(name);
  return names;
}

const Json* Config::find(const char* key) const {
  const auto found = object_->find(key);
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

template <class T>
T Config::get(const char* key, std::optional<T> fallback, KindTest is_kind, const char* kind) const {
  if (const Json* value = find(key)) {
    if (!is_kind(*value)) fail("In config.json, \"{}\" must be {}, not {}.", key, kind, printable(dump_json(*value)));
    return value->get<T>();
  }
  if constexpr (std::is_arithmetic_v<T>) {
    const std::optional<double> usual = family_ == nullptr ? std::nullopt : family_->default_of(key);
    if (usual && !object_->contains(key)) return static_cast<T>(*usual);
  }
  if (!fallback) fail("config.json lacks \"{}\".", key);
  return *fallback;
}

std::optional<Config> Config::object(const char* key, const Family* family) const {
  const Json* value = find(key);
  if (value == nullptr || value->empty()) return std::nullopt;
  return Config(*value, fmt::format("In config.json, \"{}\"", key).c_str(), family);
}

int64_t Config::integer(const char* key, std::optional<int64_t> fallback) const {
  return get(key, fallback, is_integer, "a whole number");
}

int Config::size(const char* key, int most, std::optional<int64_t> fallback) const {
  return checked_size(key, integer(key, fallback), most);
}

double Config::number(const char* key, std::optional<double> fallback) const {
  return get(key, fallback, is_number, "a number");
}

bool Config::flag(const char* key, bool fallback) const {
  return get<bool>(key, fallback, is_boolean, "true or false");
}

std::string Config::text(const char* key, std::optional<std::string> fallback) const {
  return get(key, std::move(fallback), is_string, "a string");
}

std::vector<float> Config::numbers(const char* key) const {
  return get<std::vector<float>>(key, {}, is_list<is_number>, "a list of numbers");
}

std::vector<std::string> Config::texts(const char* key) const {
  return get<std::vector<std::string>>(key, {}, is_list<is_string>, "a list of strings");
}

}  // namespace caravan
