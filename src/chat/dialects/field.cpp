#include "chat/dialects/field.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

#include "base/encoding.h"
#include "chat/dialects/limits.h"

namespace caravan::dialects {
namespace {

constexpr size_t kShownBytes = 40;

// Every value but the outermost follows a comma or a bracket. An empty container counts twice.
size_t count_values(std::string_view text) {
  size_t count = 1;
  bool quoted = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char byte = text[at];
    if (byte == '"') quoted = !quoted;
    if (quoted && byte == '\\') ++at;
    if (!quoted && (byte == ',' || byte == '[' || byte == '{')) ++count;
  }
  return count;
}

// The first hex digit after the D of an escape such as \uD83D, which tells the halves of a surrogate pair apart.
char surrogate_digit(std::string_view text) {
  const bool fits = text.size() >= 6 && text.starts_with("\\u") && (text[2] | 0x20) == 'd';
  return fits ? static_cast<char>(text[3] | 0x20) : '\0';
}

// JavaScript writes half a pair where a client has cut a text inside an emoji, and the parser would refuse that.
// Empty if there is none.
std::string without_lone_surrogates(std::string_view text) {
  const auto is_at = [&](size_t at, std::string_view digits) {
    return digits.find(surrogate_digit(text.substr(at))) != std::string_view::npos;
  };
  std::string mended;
  for (size_t at = text.find('\\'); at != std::string_view::npos; at = text.find('\\', at + 2)) {
    if (is_at(at, "89ab") && is_at(at + 6, "cdef")) {
      at += 6;
    } else if (is_at(at, "89abcdef")) {
      if (mended.empty()) mended = text;
      mended.replace(at + 2, 4, "fffd");
    }
  }
  return mended;
}

std::string describe(const Json& value) {
  if (value.is_array()) return "an array";
  if (value.is_object()) return "an object";
  if (value.is_string()) return fmt::format("\"{}\"", printable(value.get_ref<const std::string&>(), kShownBytes));
  return dump_json(value);
}

// Strings go through JsonText, which escapes more line ends than the library does.
JsonText to_text(const Json& value) {
  if (value.is_string()) return value.get_ref<const std::string&>();
  if (value.is_primitive()) return JsonText::verbatim(dump_json(value));
  JsonText result = value.is_array() ? array() : object();
  for (auto item = value.begin(); item != value.end(); ++item) {
    value.is_array() ? result.push(to_text(*item)) : result.set(item.key(), to_text(*item));
  }
  return result;
}

}  // namespace

Field::Field(const Json* value, std::string path)
    : value_(value != nullptr && !value->is_null() ? value : nullptr), path_(std::move(path)) {}

Field Field::item(size_t index) const {
  return {index < value_->size() ? &(*value_)[index] : nullptr, fmt::format("{}[{}]", path_, index)};
}

Field Field::member(std::string_view key, const Json* value) const {
  return {value, fmt::format("{}{}{}", path_, path_.empty() ? "" : ".", printable(key, kShownBytes))};
}

Field Field::operator[](std::string_view key) const {
  if (!*this) return member(key, nullptr);
  if (asked_ != nullptr) asked_->emplace_back(key);
  const auto found = as_object().value_->find(std::string(key));
  return member(key, found == value_->end() ? nullptr : &*found);
}

const Field& Field::required() const {
  if (!*this) refuse("is required");
  return *this;
}

bool Field::is_string() const { return *this && value_->is_string(); }
bool Field::is_number() const { return *this && value_->is_number(); }
bool Field::is_flag() const { return *this && value_->is_boolean(); }
bool Field::is_array() const { return *this && value_->is_array(); }
bool Field::is_object() const { return *this && value_->is_object(); }

bool Field::is_blank() const {
  if (is_string()) return string().empty();
  return is_flag() ? !flag_or(false) : !*this || value_->empty();
}

const std::string& Field::string() const {
  if (!is_string()) expect("a string");
  return value_->get_ref<const std::string&>();
}

const std::string& Field::string_within(size_t most_bytes) const {
  if (string().size() > most_bytes)
    refuse(fmt::format("has {} bytes, and the limit is {}", string().size(), most_bytes));
  return string();
}

std::string Field::string_or(std::string_view fallback) const { return *this ? string() : std::string(fallback); }

const std::string& Field::one_of(std::initializer_list<std::string_view> words) const {
  if (is_string() && std::ranges::find(words, string()) != words.end()) return string();
  std::string wanted;
  for (const std::string_view& word : words) {
    wanted += fmt::format("{}\"{}\"", wanted.empty() ? "" : &word + 1 == words.end() ? " or " : ", ", word);
  }
  expect(wanted);
}

bool Field::flag_or(bool fallback) const {
  if (!*this) return fallback;
  if (!is_flag()) expect("true or false");
  return value_->get<bool>();
}

double Field::number(double low, double high) const {
  const double value = is_number() ? value_->get<double>() : NAN;
  if (!(value >= low && value <= high)) expect(fmt::format("a number from {} to {}", low, high));
  return value;
}

// Some clients write 40.0.
bool Field::is_integer(double low, double high) const {
  const double value = is_number() ? value_->get<double>() : NAN;
  return value >= low && value <= high && value == std::floor(value);
}

int Field::integer(int low, int high) const {
  if (!is_integer(low, high)) expect(fmt::format("an integer from {} to {}", low, high));
  return value_->get<int>();
}

uint64_t Field::bits() const {
  if (*this && value_->is_number_integer()) return value_->get<uint64_t>();
  if (!is_integer(-0x1p53, 0x1p53)) expect("an integer of at most 64 bits");
  return value_->get<int64_t>();
}

std::vector<Token> Field::ids() const {
  if (!*this) return {};
  if (!is_array()) expect("an array of token ids");
  std::vector<Token> result(value_->size());
  for (size_t index = 0; index < result.size(); ++index) result[index] = item(index).integer(0);
  return result;
}

std::vector<Field> Field::items(size_t most) const {
  if (!*this) return {};
  if (!is_array()) expect("an array");
  if (value_->size() > most) refuse(fmt::format("has {} items, and the limit is {}", value_->size(), most));
  std::vector<Field> result;
  result.reserve(value_->size());
  for (size_t index = 0; index < value_->size(); ++index) result.push_back(item(index).required());
  return result;
}

std::vector<std::pair<std::string, Field>> Field::members(size_t most) const {
  if (!*this) return {};
  const auto& all = as_object().value_->get_ref<const Json::object_t&>();
  if (all.size() > most) refuse(fmt::format("has {} members, and the limit is {}", all.size(), most));
  std::vector<std::pair<std::string, Field>> result;
  for (const auto& [key, value] : all) {
    if (!value.is_null()) result.emplace_back(key, member(key, &value));
  }
  return result;
}

Field Field::first() const {
  if (!is_array()) expect("an array");
  return item(0);
}

const Field& Field::as_object() const {
  if (!is_object()) expect("an object");
  return *this;
}

JsonText Field::json() const { return *this ? to_text(*value_) : JsonText(); }

std::shared_ptr<const Json> Field::copy() const { return *this ? std::make_shared<const Json>(*value_) : nullptr; }

void Field::refuse(std::string_view complaint) const { throw BadField(path_, fmt::format("{} {}", path_, complaint)); }

void Field::expect(std::string_view wanted) const {
  if (!*this) refuse(fmt::format("is required, and must be {}", wanted));
  refuse(fmt::format("must be {}, not {}", wanted, describe(*value_)));
}

std::shared_ptr<const Json> parse_body(std::string_view body, std::string_view name) {
  if (const size_t count = count_values(body); count > kMostJsonValues) {
    fail("{} has {} JSON values, and the limit is {}; send less in one request", name, count, kMostJsonValues);
  }
  const std::string mended = without_lone_surrogates(body);
  auto tree = std::make_shared<const Json>(parse_json(mended.empty() ? body : mended, name));
  if (!tree->is_object()) fail("{} must be a JSON object, not {}", name, describe(*tree));
  return tree;
}

std::shared_ptr<const Json> to_tree(const JsonText& value) {
  return std::make_shared<const Json>(parse_json(value.text(), "the request"));
}

std::optional<JsonText> object_in(std::string_view text) {
  try {
    return to_text(*parse_body(text));
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace caravan::dialects
