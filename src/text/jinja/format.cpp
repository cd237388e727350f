#include "text/jinja/format.h"

#include <algorithm>
#include <cmath>

#include "text/jinja/builtins.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"
#include "text/jinja/text_builder.h"

namespace caravan::jinja {
namespace {

// How to write one value, in the terms of Python's format specifications.
struct Field {
  MarkedText fill{" ", {}};
  char align = 0;  // < > ^, or = to pad after the sign; 0 for the type's default
  char sign = 0;
  bool commas = false;
  int64_t width = 0;
  int64_t precision = -1;
  char type = 0;
};

// Consumes the next byte if it is one of `choices`; otherwise gives 0.
char take(std::string_view& rest, std::string_view choices) {
  if (rest.empty() || choices.find(rest[0]) == kNotFound) return 0;
  const char taken = rest[0];
  rest.remove_prefix(1);
  spend(1);
  return taken;
}

int64_t take_count(std::string_view& rest) {
  int64_t count = 0;
  while (const char digit = take(rest, "0123456789")) {
    count = count * 10 + (digit - '0');
    if (count > 100'000) fail("a width or precision over 100000 is not supported");
  }
  return count;
}

std::string unsigned_digits(const Value& number, const Field& field) {
  const int precision = field.precision < 0 ? 6 : static_cast<int>(field.precision);
  spend(4 + precision);
  if (std::string_view("eEfFgG").find(field.type) != kNotFound || (field.type == 0 && field.precision >= 0)) {
    if (field.type == 0) fail("a precision without a type, such as 'f', is not supported");
    return fmt::format(fmt::runtime(std::string("{:.{}") + field.type + "}"), std::abs(number.as_real()), precision);
  }
  if (field.type == 0 && number.is(Kind::kReal)) return to_string(Value::real(std::abs(number.as_real()))).bytes();
  const auto bits = static_cast<uint64_t>(number.as_integer());
  const uint64_t magnitude = number.as_integer() < 0 ? 0 - bits : bits;
  return fmt::format(fmt::runtime(std::string("{:") + (field.type ? field.type : 'd') + "}"), magnitude);
}

void write_field(TextBuilder& out, const Value& value, const Field& field) {
  const bool numeric = field.type ? field.type != 's' : value.is_number();
  std::string sign;
  MarkedText body;
  if (numeric) {
    if (std::signbit(value.as_real())) {
      sign = "-";
    } else if (field.sign == '+' || field.sign == ' ') {
      sign = field.sign;
    }
    body.text = unsigned_digits(value, field);
    size_t at = std::min(body.text.find_first_not_of("0123456789"), body.text.size());
    for (; field.commas && at > 3; at -= 3) body.text.insert(at - 3, ",");
  } else {
    body = substring(value.text(), 0, byte_offset(value, field.precision < 0 ? SIZE_MAX : field.precision));
  }
  const int64_t spare = field.width - static_cast<int64_t>(sign.size() + count_characters(body.text));
  const char align = field.align ? field.align : "<>"[numeric ? 1 : 0];
  if (align == '>' || align == '^') out.append_repeated(field.fill, align == '>' ? spare : spare / 2);
  out.append(sign);
  if (align == '=') out.append_repeated(field.fill, spare);
  out.append(body);
  if (align == '<' || align == '^') out.append_repeated(field.fill, align == '<' ? spare : spare - spare / 2);
}

// Reads what follows a '%' and its key.
Field take_percent_field(std::string_view& rest) {
  Field field;
  field.align = '>';
  bool zeros = false;
  while (const char flag = take(rest, "-+ 0")) {
    if (flag == '-') field.align = '<';
    if (flag == '+' || flag == ' ') field.sign = flag;
    zeros = zeros || flag == '0';
  }
  field.width = take_count(rest);
  if (take(rest, ".")) field.precision = take_count(rest);
  field.type = take(rest, "srdioxXeEfFgG");
  if (!field.type) fail("the format '%{}' is not supported", rest.substr(0, 1));
  if (field.type == 'i') field.type = 'd';
  if (field.precision >= 0 && std::string_view("doxX").find(field.type) != kNotFound) {
    fail("a precision for an integer is not supported");
  }
  if (zeros && field.align == '>' && field.type != 's' && field.type != 'r') {
    field.fill.text = "0";
    field.align = '=';
  }
  return field;
}

// Reads the specification in bytes [begin, end) of `pattern`.
Field parse_brace_field(const MarkedText& pattern, size_t begin, size_t end, bool numeric) {
  const std::string_view whole = std::string_view(pattern.text).substr(begin, end - begin);
  std::string_view rest = whole;
  Field field;
  const size_t fill_size = character_at(rest, 0).end;
  if (rest.find_first_of("<>^=", fill_size) == fill_size) {
    field.fill = substring(pattern, begin, begin + fill_size);
    rest.remove_prefix(fill_size);
  }
  const bool has_fill = rest.size() < whole.size();
  field.align = take(rest, "<>^=");
  field.sign = take(rest, "+- ");
  if (take(rest, "0") && !has_fill) {
    field.fill.text = "0";
    if (!field.align && numeric) field.align = '=';
  }
  field.width = take_count(rest);
  field.commas = field.align != '=' && take(rest, ",");
  if (take(rest, ".")) field.precision = take_count(rest);
  field.type = take(rest, "sdboxXeEfFgG");
  if (!rest.empty()) fail("the format '{}' is not supported", whole);
  return field;
}

Value brace_argument(std::string_view name, const Arguments& arguments, size_t& next) {
  if (name.empty()) return arguments.required(next++);
  if (name.find_first_not_of("0123456789") == kNotFound) return arguments.required(take_count(name));
  if (name.find_first_of(".[") != kNotFound) fail("the format field '{}' is not supported", name);
  const Value* value = arguments.find_named(name);
  if (!value) fail("'format' is missing argument '{}'", name);
  return *value;
}

void refuse_safe(const Value& pattern) {
  if (pattern.is_safe()) fail("formatting a safe string is not supported");
}

}  // namespace

Value format_percent(const Value& pattern, const Value& values) {
  refuse_safe(pattern);
  const std::string_view text = pattern.bytes();
  const std::span<const Value> list = values.is(Kind::kTuple) ? std::span(values.items()) : std::span(&values, 1);
  TextBuilder out;
  size_t used = 0;
  for (std::string_view rest = text; !rest.empty();) {
    const size_t at = text.size() - rest.size();
    const size_t literal = rest.starts_with("%%") ? 1 : std::min(rest.find('%'), rest.size());
    out.append(pattern.text(), at, at + literal);
    rest.remove_prefix(rest.starts_with("%%") ? 2 : std::max<size_t>(literal, 1));
    if (literal > 0) continue;

    const Value* found = nullptr;
    if (take(rest, "(")) {
      const size_t close = rest.find(')');
      if (close != kNotFound) found = values.entries().find(rest.substr(0, close));
      rest.remove_prefix(close + 1);
    } else if (used < list.size()) {
      found = &list[used++];
    }
    if (!found) fail("a format string has more fields than values");
    Field field = take_percent_field(rest);
    Value value = *found;
    if (field.type == 'd' && value.is(Kind::kReal)) value = Value::integer(whole_part(value.as_real()));
    if (field.type == 's' || field.type == 'r') {
      value = field.type == 's' ? to_string(value) : to_repr(value);
      field.type = 's';
    }
    write_field(out, value, field);
  }
  if (used < list.size() && !values.is(Kind::kDict)) fail("a format string has fewer fields than values");
  return Value::string(out.take());
}

Value format_braces(const Value& pattern, const Arguments& arguments) {
  refuse_safe(pattern);
  const std::string_view text = pattern.bytes();
  TextBuilder out;
  size_t next = 0;
  for (size_t at = 0; at < text.size();) {
    const size_t open = std::min(text.find_first_of("{}", at), text.size());
    const bool doubled = open + 1 < text.size() && text[open + 1] == text[open];
    spend((open - at) / 8);
    out.append(pattern.text(), at, open + (doubled ? 1 : 0));
    at = open + 2;
    if (doubled || open == text.size()) continue;

    const size_t close = text.find('}', open);
    if (close == open || close == kNotFound) fail("a format string has an unmatched '{}'", text[open]);
    spend(close - open);
    std::string_view rest = text.substr(open + 1, close - open - 1);
    const std::string_view name = rest.substr(0, rest.find_first_of("!:"));
    rest.remove_prefix(name.size());
    Value value = brace_argument(name, arguments, next);
    if (take(rest, "!")) {
      const char conversion = take(rest, "rs");
      if (!conversion) fail("the conversion '!{}' is not supported", rest);
      value = conversion == 'r' ? to_repr(value) : to_string(value);
    }
    take(rest, ":");
    if (rest.empty()) {
      out.append(to_string(value).text());
    } else {
      write_field(out, value, parse_brace_field(pattern.text(), close - rest.size(), close, value.is_number()));
    }
    at = close + 1;
  }
  return Value::string(out.take());
}

}  // namespace caravan::jinja
