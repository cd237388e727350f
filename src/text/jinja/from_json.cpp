#include "text/jinja/from_json.h"

#include <nlohmann/json.hpp>

namespace caravan::jinja {
namespace {

Value convert(const Json& json, int depth) {
  check_depth(depth, kMaxValueDepth, "lists and dicts");
  if (const auto* text = json.get_ptr<const Json::string_t*>()) return Value::supplied(*text);
  if (const auto* flag = json.get_ptr<const Json::boolean_t*>()) return Value::boolean(*flag);
  if (const auto* real = json.get_ptr<const Json::number_float_t*>()) return Value::real(*real);
  if (const auto* natural = json.get_ptr<const Json::number_unsigned_t*>()) {
    return *natural > INT64_MAX ? Value::large_integer(*natural) : Value::integer(static_cast<int64_t>(*natural));
  }
  if (const auto* integer = json.get_ptr<const Json::number_integer_t*>()) return Value::integer(*integer);
  if (const auto* array = json.get_ptr<const Json::array_t*>()) {
    std::vector<Value> items;
    for (const Json& item : *array) items.push_back(convert(item, depth + 1));
    return Value::list(std::move(items));
  }
  if (const auto* object = json.get_ptr<const Json::object_t*>()) {
    auto entries = Dict::make();
    for (const auto& [key, value] : *object) entries->set(Value::supplied(key), convert(value, depth + 1));
    return Value::dict(std::move(entries));
  }
  return {};
}

}  // namespace

Value from_json(const Json& json) { return convert(json, 0); }

Value from_json_text(std::string_view text, std::string_view source) { return from_json(parse_json(text, source)); }

Value from_json_file(const Path& path) { return from_json(read_json_file(path)); }

}  // namespace caravan::jinja
