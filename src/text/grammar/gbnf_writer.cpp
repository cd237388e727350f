#include "text/grammar/gbnf_writer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <deque>

#include "text/grammar/gbnf_parser.h"
#include "text/grammar/limits.h"

namespace caravan::grammar {
namespace {

// Counting a pattern's characters takes a rule for each state at each length.
constexpr size_t kEnoughCountingRules = 4000;

std::string class_of(const CharSet& set) {
  const auto spelled = [](uint32_t code) {
    const bool is_plain = code > ' ' && code < 0x7F && std::string_view("[]^-\\").find(code) == std::string_view::npos;
    if (is_plain) return std::string(1, static_cast<char>(code));
    return code <= 0xFF ? fmt::format("\\x{:02X}", code) : fmt::format("\\U{:08X}", code);
  };
  const bool is_negated = set.contains(CharSet::kLast);
  const CharSet listed = is_negated ? ~set : set;
  std::string result = is_negated ? "[^" : "[";
  for (const Range range : listed.ranges()) {
    result += spelled(range.first);
    if (range.last > range.first) result += "-" + spelled(range.last);
  }
  return result + "]";
}

}  // namespace

std::string literal(std::string_view text) {
  std::string result = "\"";
  for (const char byte : text) {
    if (byte == '"' || byte == '\\') result += '\\';
    result += byte;
  }
  return result + '"';
}

std::string alternatives(const std::vector<std::string>& options) {
  return options.empty() ? std::string(kNever) : fmt::format("{}", fmt::join(options, " | "));
}

std::string repeated(std::string_view expression, Range times) {
  if (times.first > times.last) return std::string(kNever);
  if (times.last == 0) return literal("");
  if (times.last >= kMaxCount / 2 && times.first <= times.last / 2) {  // no reply is that long
    return fmt::format("({}){{{},}}", expression, times.first);
  }
  return fmt::format("({}){{{},{}}}", expression, times.first, std::min(times.last, kMaxCount));
}

std::string GbnfWriter::new_name() { return fmt::format("{}--{}", prefix_, ++names_); }

void GbnfWriter::define(std::string_view name, std::string_view body) {
  source_ += fmt::format("{} ::= {}\n", name, body);
  if (source_.size() > kMaxSourceBytes) fail_as_too_large();
}

std::string GbnfWriter::rule(const std::string& body) {
  std::string& name = rules_[body];
  if (name.empty()) define(name = new_name(), body);
  return name;
}

// Each character has one spelling here, so that two names that look different are different.
std::string GbnfWriter::characters(const CharSet& set, Spelling spelling) {
  if (spelling == Spelling::plain) return class_of(set);
  std::string& expression = escaped_[set];
  if (!expression.empty()) return expression;
  const CharSet plain = set & ~CharSet({{0, 0x1F}, {'"', '"'}, {'\\', '\\'}});
  if (plain == set && !set.touches({0x80, CharSet::kLast})) return expression = class_of(set);

  constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t", kLetters = "\"\\bfnrt";
  CharSet letters;
  for (size_t index = 0; index < kEscaped.size(); ++index) {
    if (set.contains(kEscaped[index])) letters = letters | CharSet(kLetters[index], kLetters[index]);
  }
  std::vector<std::string> options;
  if (!plain.empty()) options.push_back(class_of(plain));
  if (!letters.empty()) options.push_back(literal("\\") + class_of(letters));
  if (options.empty()) {  // other control codes are written only where nothing else will do
    for (uint32_t code = 0; code < ' '; ++code) {
      if (set.contains(code)) options.push_back(literal(fmt::format("\\u{:04x}", code)));
    }
  }
  return expression = rule(alternatives(options));
}

std::string GbnfWriter::texts(const Dfa& dfa, Range length, Spelling spelling) {
  if (length.first > length.last) return std::string(kNever);
  using Place = std::pair<uint32_t, uint32_t>;  // a count of characters, and a state
  std::map<Place, std::string> names;
  std::deque<Place> open;
  const auto name_of = [&](Place place) {
    std::string& name = names[place];
    if (name.empty()) {
      name = new_name();
      open.push_back(place);
    }
    return name;
  };
  const bool is_bounded = length.last != kUnbounded;
  const size_t enough = kEnoughCountingRules + dfa.states.size();
  bool can_end = false;
  uint32_t longest = length.last;
  std::string start = name_of({0, 0});
  for (; !open.empty(); open.pop_front()) {
    const auto [count, number] = open.front();
    const Dfa::State& state = dfa.states[number];
    if (is_bounded && can_end && names.size() > enough) longest = std::min(longest, count + 1);
    std::vector<std::string> options;
    const bool only_loops = state.edges.size() == 1 && state.edges.front().target == number;
    can_end |= state.accepts && (only_loops || count >= length.first);
    if (only_loops) {
      const Range left = {length.first - std::min(length.first, count), is_bounded ? length.last - count : kUnbounded};
      options.push_back(repeated(characters(state.edges.front().characters, spelling), left));
    } else {
      if (state.accepts && count >= length.first) options.push_back(literal(""));
      const uint32_t next = is_bounded ? count + 1 : std::min(count + 1, length.first);
      for (size_t index = 0; count < longest && index < state.edges.size(); ++index) {
        const Dfa::Edge& edge = state.edges[index];
        options.push_back(characters(edge.characters, spelling));
        options.back() += " " + name_of({next, edge.target});
      }
    }
    define(names[open.front()], alternatives(options));
  }
  return start;
}

}  // namespace caravan::grammar
