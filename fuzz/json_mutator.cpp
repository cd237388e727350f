#include "json_mutator.h"

#include <algorithm>
#include <map>
#include <string_view>
#include <vector>

namespace caravan::fuzz {
namespace {

constexpr size_t kMostKeys = 4096;
constexpr size_t kValuesForEachKey = 12;
constexpr size_t kLongestKeptValue = 600;

constexpr std::string_view kEdgeValues[] = {"0",
                                            "1",
                                            "2",
                                            "3",
                                            "-1",
                                            "7",
                                            "32",
                                            "1023",
                                            "1024",
                                            "65536",
                                            "1048576",
                                            "1073741824",
                                            "2147483647",
                                            "2147483648",
                                            "-2147483649",
                                            "4294967296",
                                            "9223372036854775807",
                                            "-9223372036854775808",
                                            "18446744073709551615",
                                            "0.5",
                                            "-0.0",
                                            "1e-320",
                                            "1e-40",
                                            "1e19",
                                            "1e39",
                                            "1.7e308",
                                            "-1e308",
                                            "NaN",
                                            "-Infinity",
                                            "true",
                                            "false",
                                            "null",
                                            R"("")",
                                            R"(" ")",
                                            R"("\u0000")",
                                            R"("é\n")",
                                            "[]",
                                            "[0]",
                                            "[null]",
                                            R"([""])",
                                            "[[]]",
                                            "[{}]",
                                            "{}",
                                            R"({"":{}})"};

// Where the value that starts at `at` ends.
size_t end_of_value(std::string_view text, size_t at) {
  int depth = 0;
  for (bool quoted = false; at < text.size(); ++at) {
    const char byte = text[at];
    if (quoted && byte == '\\') ++at;
    if (byte == '"') quoted = !quoted;
    if (quoted) continue;
    if (byte == '[' || byte == '{') ++depth;
    if ((byte == ']' || byte == '}') ? --depth < 0 : byte == ',' && depth == 0) return at;
  }
  return text.size();
}

template <class Range>
const auto& any_of(const Range& range, std::minstd_rand& random) {
  return *std::next(std::begin(range), random() % std::size(range));
}

}  // namespace

bool mutate_json(std::string& text, std::minstd_rand& random) {
  static std::map<std::string, std::vector<std::string>> seen;

  // Short keys are mostly passed over, so that a vocabulary does not crowd out the others.
  std::vector<std::pair<size_t, size_t>> keys;
  for (size_t colon = text.find("\":", 1); colon != std::string::npos; colon = text.find("\":", colon + 2)) {
    const size_t start = text.rfind('"', colon - 1);
    if (start != std::string::npos && (colon - start > 3 || random() % 16 == 0)) keys.emplace_back(start, colon + 2);
  }
  if (keys.empty()) return false;
  const auto [start, value_start] = any_of(keys, random);
  const size_t end = end_of_value(text, value_start);
  const std::string key = text.substr(start, value_start - start);
  const std::string value = text.substr(value_start, end - value_start);
  if (value.size() <= kLongestKeptValue && (seen.size() < kMostKeys || seen.contains(key))) {
    std::vector<std::string>& values = seen[key];
    if (std::ranges::find(values, value) == values.end()) values.push_back(value);
    if (values.size() > kValuesForEachKey) values.erase(values.begin() + random() % values.size());
  }
  if (seen.empty()) return false;

  const auto& [other_key, other_values] = any_of(seen, random);
  const std::string edge(any_of(kEdgeValues, random));
  const auto set = [&, from = value_start](const std::string& to) { text.replace(from, end - from, to); };
  switch (random() % 10) {
    case 0: text.insert(start, other_key + edge + ","); break;
    case 1:
    case 2: text.insert(start, other_key + any_of(other_values, random) + ","); break;
    case 3: text.insert(start + 1, "_"); break;
    case 4: set(any_of(other_values, random)); break;
    case 5: set(any_of(seen.contains(key) ? seen.at(key) : other_values, random)); break;
    case 6: set(random() % 2 == 0 ? "[" + value + "," + value + "]" : "{" + other_key + value + "}"); break;
    case 7:
      if (const size_t list = value.find('['); list != std::string::npos) {
        const size_t first = value_start + list + 1;
        text.replace(first, random() % 2 * (end_of_value(text, first) - first), edge + (random() % 2 == 0 ? "," : ""));
        break;
      }
      [[fallthrough]];
    default: set(edge);
  }
  return true;
}

}  // namespace caravan::fuzz
