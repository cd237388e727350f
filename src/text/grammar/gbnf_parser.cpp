#include "text/grammar/gbnf_parser.h"

#include <algorithm>
#include <unordered_map>

#include "base/encoding.h"
#include "base/error.h"
#include "text/grammar/limits.h"
#include "text/grammar/scanner.h"

namespace caravan::grammar {
namespace {

constexpr std::string_view kNameCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_";

template <class T>
Expression listed(Expression::Kind kind, std::vector<T>& list, T value) {
  list.push_back(std::move(value));
  return {kind, static_cast<uint32_t>(list.size() - 1)};
}

Expression unwrapped(Expression group) {
  if (group.parts.size() == 1) return std::move(group.parts.front());
  return group;
}

class GbnfParser : Scanner {
 public:
  explicit GbnfParser(std::string_view source) : Scanner{source}, counted_(source.data()) {}

  Syntax parse() && {
    if (const size_t valid = unicode::valid_prefix(rest); valid < rest.size()) {
      rest.remove_prefix(valid);
      refuse("the text is not UTF-8");
    }
    take("\xEF\xBB\xBF");
    rule_named("root");
    for (skip_space(true); !rest.empty(); skip_space(true)) definition();
    if (!syntax_.rules.front().is_defined) fail("the grammar has no rule named root; add one: root ::= ...");
    for (const NamedRule& rule : syntax_.rules) {
      if (!rule.is_defined) fail("grammar, line {}: the rule {} is not defined", rule.line, printable(rule.name));
    }
    return std::move(syntax_);
  }

 private:
  int line() {
    for (; counted_ < rest.data(); ++counted_) line_ += *counted_ == '\n';
    return line_;
  }

  [[noreturn]] void refuse(std::string_view fault) { fail("grammar, line {}: {}", line(), fault); }

  [[noreturn]] void expected(std::string_view what) {
    const std::string_view found = rest.substr(0, rest.find_first_of("\r\n"));
    refuse(fmt::format("expected {} at {}", what, found.empty() ? "the end of the line" : printable(found, 30)));
  }

  void skip_space(bool across_lines) {
    while (is_at(across_lines ? " \t#\r\n" : " \t#")) {
      rest.remove_prefix(is_at("#") ? std::min(rest.find_first_of("\r\n"), rest.size()) : 1);
    }
  }

  uint32_t rule_named(std::string_view name) {
    const auto [found, is_new] = numbers_.emplace(name, syntax_.rules.size());
    if (is_new) syntax_.rules.push_back({std::string(name), line()});
    return found->second;
  }

  uint32_t rule_name() {
    const std::string_view name = rest.substr(0, rest.find_first_not_of(kNameCharacters));
    if (name.empty()) expected("the name of a rule");
    take(name);
    return rule_named(name);
  }

  void definition() {
    const uint32_t number = rule_name();
    NamedRule& rule = syntax_.rules[number];
    if (rule.is_defined) refuse(fmt::format("the rule {} was defined on line {}", printable(rule.name), rule.line));
    rule.is_defined = true;
    rule.line = line();
    skip_space(false);
    if (!take("::=")) expected("::=");
    Expression body = choice(0);
    syntax_.rules[number].body = std::move(body);
    if (!rest.empty() && !is_at("\r\n")) expected("a \"text\", a [class], a rule or the end of the line");
  }

  bool is_at_definition() const {
    Scanner ahead = {rest.substr(std::min(rest.find_first_not_of(kNameCharacters), rest.size()))};
    while (ahead.is_at(" \t")) ahead.character();
    return ahead.take("::=");
  }

  // A bar may also start the next line.
  bool take_bar() {
    const std::string_view before = rest;
    skip_space(true);
    if (take("|")) return true;
    rest = before;
    return false;
  }

  Expression choice(int depth) {
    Expression result = {Expression::Kind::choice};
    do {
      const std::string_view before = rest;
      skip_space(true);
      if (is_at_definition()) rest = before;  // the alternative is empty
      result.parts.push_back(sequence(depth));
    } while (take_bar());
    return unwrapped(std::move(result));
  }

  Expression sequence(int depth) {
    Expression result = {Expression::Kind::sequence};
    count_expression();
    for (skip_space(depth > 0); is_at("\"[(.<!") || is_at(kNameCharacters);) {
      Expression item = atom(depth);
      skip_space(depth > 0);
      // Only a group can be deep, so stacked signs add little to the nesting.
      for (int signs = 0; is_at("*+?{"); skip_space(depth > 0)) {
        if (++signs > 3) refuse("too many repetition signs in a row; use parentheses");
        item = repeated(std::move(item));
      }
      result.parts.push_back(std::move(item));
    }
    return unwrapped(std::move(result));
  }

  void count_expression() {
    if (++expressions_ > kMaxNodes) fail_as_too_large();
  }

  Expression atom(int depth) {
    count_expression();
    if (take("\"")) return literal();
    if (take("[")) return character_class();
    if (take(".")) return listed(Expression::Kind::characters, syntax_.characters, CharSet::all());
    if (is_at("<!")) return tokens();
    if (!take("(")) return {Expression::Kind::rule, rule_name()};
    if (depth == kMaxNesting) refuse(fmt::format("groups are nested more than {} deep", kMaxNesting));
    const int opened = line();
    Expression group = choice(depth + 1);
    if (!take(")")) expected(fmt::format("the ) of the group from line {}", opened));
    return group;
  }

  uint32_t count() {
    const std::optional<uint32_t> value = number();
    if (!value || *value > kMaxCount) refuse(fmt::format("expected a number from 0 to {}", kMaxCount));
    skip_space(false);
    return *value;
  }

  Expression repeated(Expression item) {
    count_expression();
    const uint32_t sign = character();
    Expression result = {.kind = Expression::Kind::repeat, .least = sign == '+', .most = sign == '?' ? 1 : kUnbounded};
    if (sign == '{') {
      skip_space(false);
      result.least = result.most = is_at(",") ? 0 : count();
      if (take(",")) {
        skip_space(false);
        result.most = is_at("}") ? kUnbounded : count();
      }
      if (!take("}")) expected("}");
      if (result.least > result.most) refuse(fmt::format("{{{},{}}} runs backwards", result.least, result.most));
    }
    result.parts.push_back(std::move(item));
    return result;
  }

  uint32_t escape() {
    constexpr std::string_view kLetters = "nrt", kMeanings = "\n\r\t";
    if (is_at(kLetters)) return kMeanings[kLetters.find(static_cast<char>(character()))];
    if (is_at("\\\"'[]-^/")) return character();
    if (!is_at("xuU")) expected(R"(one of n r t x u U \ " [ ] - after the backslash)");
    const uint32_t letter = character();
    const size_t digits = letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
    const std::optional<uint32_t> code = number(16, digits);
    if (!code) expected(fmt::format("{} hexadecimal digits", digits));
    if (*code > CharSet::kLast) refuse(fmt::format("U+{:X} is beyond Unicode", *code));
    return *code;
  }

  uint32_t quoted_character(int opened, char closer) {
    if (rest.empty()) fail("grammar, line {}: the closing {} is missing", opened, closer);
    return take("\\") ? escape() : character();
  }

  Expression literal() {
    std::string text;
    for (const int opened = line(); !take("\"");) {
      const uint32_t code = quoted_character(opened, '"');
      if (code >= 0xD800 && code <= 0xDFFF) {
        refuse(fmt::format("U+{:X} is half of a surrogate pair; write the character as \\UXXXXXXXX", code));
      }
      unicode::append_character(text, code);
    }
    return listed(Expression::Kind::text, syntax_.texts, std::move(text));
  }

  Expression character_class() {
    const bool negated = take("^");
    std::vector<Range> ranges;
    for (const int opened = line(); !take("]");) {
      const uint32_t first = quoted_character(opened, ']');
      const uint32_t last = !rest.starts_with("-]") && take("-") ? quoted_character(opened, ']') : first;
      if (first > last) refuse(fmt::format("the range from U+{:04X} to U+{:04X} runs backwards", first, last));
      ranges.push_back({first, last});
    }
    const CharSet set(std::move(ranges));
    return listed(Expression::Kind::characters, syntax_.characters, negated ? ~set : set);
  }

  void count_token_range() {
    if (++token_ranges_ > kMaxTokenRanges) refuse(fmt::format("more than {} tokens are named", kMaxTokenRanges));
  }

  Expression tokens() {
    TokenSet set = {.negated = take("!")};
    if (take("<[")) {
      do {
        count_token_range();
        skip_space(false);
        const uint32_t first = count();
        set.ids.push_back({first, take("-") ? count() : first});
        if (first > set.ids.back().last) refuse("a range of tokens runs backwards");
      } while (take(","));
      if (!take("]>")) expected("]>");
    } else {
      count_token_range();
      const size_t end = rest.find_first_of(">\r\n");
      if (!is_at("<") || end == std::string_view::npos || rest[end] != '>') expected("a token, as <[12]> or <think>,");
      set.text = rest.substr(0, end + 1);
      take(set.text);
    }
    return listed(Expression::Kind::tokens, syntax_.tokens, std::move(set));
  }

  Syntax syntax_;
  std::unordered_map<std::string_view, uint32_t> numbers_;
  const char* counted_;  // line ends before here are in `line_`
  int line_ = 1;
  size_t expressions_ = 0;
  size_t token_ranges_ = 0;
};

}  // namespace

Syntax parse_gbnf(std::string_view source) {
  if (source.size() > kMaxSourceBytes) fail_as_too_large();
  return GbnfParser(source).parse();
}

void fail_as_too_large() {
  fail("the grammar is too large: the limits are {} MiB of text and {} elements; simplify it or its schema",
       kMaxSourceBytes >> 20, kMaxNodes);
}

}  // namespace caravan::grammar
