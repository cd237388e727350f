#include "base/json.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <limits>
#include <unordered_map>
#include <vector>

#include "base/encoding.h"
#include "base/error.h"
#include "base/stand_in.h"

namespace caravan {
namespace {

constexpr size_t kMaxDepth = 128;
// A value takes up to a hundred times its text. A vocabulary of 262,144 tokens, or an index of as many tensors, fits.
constexpr size_t kMaxValues = 500'000;
constexpr uint64_t kMaxFileBytes = uint64_t{32} << 20;

// The parser knows none of Python's three words, so it is shown numbers that no file holds in their place.
struct PythonNumber {
  std::string_view word;
  std::string_view disguise;
  double value;
};
constexpr PythonNumber kPythonNumbers[] = {{"NaN", "0E-00001", std::numeric_limits<double>::quiet_NaN()},
                                           {"Infinity", "0E-00002", std::numeric_limits<double>::infinity()},
                                           {"-Infinity", "-0E-00002", -std::numeric_limits<double>::infinity()}};

std::string disguise_python_numbers(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  bool quoted = false;
  while (!text.empty()) {
    const auto starts = [&](const PythonNumber& number) { return text.starts_with(number.word); };
    const auto* number = quoted ? std::end(kPythonNumbers) : std::ranges::find_if(kPythonNumbers, starts);
    const bool found = number != std::end(kPythonNumbers);
    const std::string_view taken = found ? number->word : text.substr(0, quoted && text.front() == '\\' ? 2 : 1);
    if (taken == "\"") quoted = !quoted;
    result += found ? number->disguise : taken;
    text.remove_prefix(taken.size());
  }
  return result;
}

// Builds the value from the parser's events. The library's own builder searches an ordered object on every
// insertion, which takes minutes on a vocabulary.
class Builder final : public nlohmann::json_sax<Json> {
 public:
  Builder(std::string_view text, std::string_view source) : text_(text), source_(source), open_(1) {}

  Json result() && { return std::move(open_.front().values.front()); }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool string(string_t& value) override { return add(value); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_array(size_t /*size*/) override { return open(); }
  bool start_object(size_t /*size*/) override { return open(); }
  bool end_array() override { return add(close().values); }

  bool number_float(number_float_t value, const string_t& text) override {
    const auto* number = std::ranges::find(kPythonNumbers, text, &PythonNumber::disguise);
    return add(number != std::end(kPythonNumbers) ? number->value : value);
  }

  bool key(string_t& name) override {
    open_.back().keys.push_back(name);
    return true;
  }

  // A repeated key keeps its first place and its last value, as in Python.
  bool end_object() override {
    Container members = close();
    Json::object_t object;
    object.reserve(members.keys.size());
    std::unordered_map<std::string_view, Json*> seen(members.keys.size());
    for (size_t index = 0; index < members.keys.size(); ++index) {
      Json*& slot = seen[members.keys[index]];
      if (slot == nullptr) slot = &object.emplace_back(members.keys[index], nullptr).second;
      *slot = std::move(members.values[index]);
    }
    return add(std::move(object));
  }

  bool parse_error(size_t position, const std::string& /*token*/, const Json::exception& error) override {
    fail_parsing_json(text_, source_, position, error.what());
  }

 private:
  struct Container {
    std::vector<std::string> keys;  // empty for an array
    Json::array_t values;
  };

  bool add(Json value) {
    if (++values_ > kMaxValues) fail("{} has more than the limit of {} JSON values", source_, kMaxValues);
    open_.back().values.push_back(std::move(value));
    return true;
  }

  bool open() {
    if (open_.size() > kMaxDepth) fail("{} is JSON nested more than {} levels deep", source_, kMaxDepth);
    open_.emplace_back();
    return true;
  }

  Container close() {
    Container container = std::move(open_.back());
    open_.pop_back();
    return container;
  }

  std::string_view text_;
  std::string_view source_;
  std::vector<Container> open_;  // the first holds the result
  size_t values_ = 0;
};

}  // namespace

void fail_parsing_json(std::string_view text, std::string_view source, size_t position, std::string_view report) {
  const std::string_view before = text.substr(0, std::max<size_t>(position, 1) - 1);
  // The report reads "[its id] parse error at ...: syntax error while parsing ... - the cause".
  const size_t dash = report.substr(0, report.find('\'')).find(" - ");
  report.remove_prefix(dash == std::string_view::npos ? report.find("] ") + 2 : dash + 3);
  fail("{} is not valid JSON at line {}, column {}: {}", source, std::count(before.begin(), before.end(), '\n') + 1,
       before.size() - (before.rfind('\n') + 1) + 1, printable(report, 160));
}

Json parse_json(std::string_view text, std::string_view source) {
  Builder builder(text, source);
  Json::sax_parse(text.begin(), text.end(), &builder);
  return std::move(builder).result();
}

Json read_json_file(const Path& path) {
  const std::string text = read_text_file(path, kMaxFileBytes);
  refuse_stand_in(path, text);
  return parse_json(disguise_python_numbers(text), path.string());
}

std::string dump_json(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace caravan
