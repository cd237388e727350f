// The filters of strings and numbers.

#include <charconv>
#include <cmath>
#include <cstdlib>
#include <optional>

#include "base/encoding.h"
#include "text/jinja/builtins.h"
#include "text/jinja/format.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"
#include "text/jinja/text_builder.h"

namespace caravan::jinja {
namespace {

Value default_value(const Value& self, const Arguments& arguments) {
  const bool missing = self.is(Kind::kUndefined) || (arguments.flag(1) && !self.truthy());
  return missing ? arguments.value_or(0, Value::own("")) : self;
}

Value stringify(const Value& self, const Arguments& /*arguments*/) { return to_string(self); }

Value mark_safe(const Value& self, const Arguments& /*arguments*/) {
  return Value::string(to_string(self).text(), true);
}

Value escape(const Value& self, const Arguments& /*arguments*/) { return escape_html(to_string(self)); }

template <Case wanted>
Value recase_printed(const Value& self, const Arguments& /*arguments*/) {
  return Value::string(change_case(to_string(self).text(), wanted), self.is_safe());
}

Value trim(const Value& self, const Arguments& arguments) {
  return Value::string(strip(to_string(self).text(), arguments.unless_none(0), Side::kBoth), self.is_safe());
}

Value replace_printed(const Value& self, const Arguments& arguments) {
  return Value::string(replace(to_string(self).text(), to_string(arguments.required(0)).bytes(),
                               to_string(arguments.required(1)).text(), arguments.integer_or(2, -1)));
}

Value format_printed(const Value& self, const Arguments& arguments) {
  if (arguments.named.empty()) {
    return format_percent(to_string(self), Value::sequence(Kind::kTuple, arguments.positional));
  }
  return format_percent(to_string(self), Value::dict(dict_from_arguments(arguments)));
}

// A string, or that many spaces.
MarkedText indentation(const Value& width) {
  return width.is(Kind::kString) ? width.text() : pad({}, {" ", {}}, width.as_integer(), 0);
}

Value indent(const Value& self, const Arguments& arguments) {
  const MarkedText margin = indentation(arguments.value_or(0, Value::integer(4)));
  TextBuilder out;
  if (arguments.flag(1)) out.append(margin);
  bool first = true;
  for (const Value& line : Elements(split_lines(calculate("+", self, Value::own("\n")).text(), false))) {
    if (!std::exchange(first, false)) {
      out.append("\n");
      if (line.truthy() || arguments.flag(2)) out.append(margin);
    }
    out.append(line.text());
  }
  return Value::string(out.take(), self.is_safe());
}

Value dump(const Value& self, const Arguments& arguments) {
  JsonStyle style;
  style.ensure_ascii = arguments.flag(0);
  style.sort_keys = arguments.flag(3);
  if (const Value* width = arguments.unless_none(1)) {
    style.indent = indentation(*width);
    style.item_separator.text = ",";
  }
  if (const Value* given = arguments.unless_none(2)) {
    const Elements separators(*given);
    if (separators.all().size() != 2) fail("'tojson' needs two separators");
    style.item_separator = separators.all()[0].text();
    style.key_separator = separators.all()[1].text();
  }
  return to_json(self, style);
}

// Without the white space around it, or the underscores that Python allows between digits.
std::string bare_number(const Value& string) {
  const std::string text = strip(string.text(), nullptr, Side::kBoth).text;
  spend(text.size());
  std::string bare;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool joins_digits = text[i] == '_' && i > 0 && is_digit(static_cast<unsigned char>(text[i - 1])) &&
                              is_digit(static_cast<unsigned char>(text[i + 1]));
    if (!joins_digits) bare += text[i];
  }
  return bare;
}

std::optional<double> read_real(const Value& value) {
  value.require_defined();
  if (value.is_number()) return value.as_real();
  if (!value.is(Kind::kString)) return std::nullopt;
  return parse_real(bare_number(value));
}

Value to_real(const Value& self, const Arguments& arguments) {
  const std::optional<double> real = read_real(self);
  return real ? Value::real(*real) : arguments.value_or(0, Value::real(0));
}

Value to_integer(const Value& self, const Arguments& arguments) {
  if (self.is_integral()) return Value::integer(self.as_integer());
  if (self.is(Kind::kString)) {
    const int64_t base = arguments.integer_or(1, 10);
    if (base < 2 || base > 36) fail("'int' with base {} is not supported", base);
    std::string digits = bare_number(self);
    const std::string prefix = digits.substr(0, 2);
    if ((base == 16 && prefix == "0x") || (base == 8 && prefix == "0o") || (base == 2 && prefix == "0b")) {
      digits.erase(0, 2);
    }
    int64_t number = 0;
    const char* end = digits.data() + digits.size();
    const auto parsed = std::from_chars(digits.data(), end, number, static_cast<int>(base));
    if (parsed.ec == std::errc() && parsed.ptr == end) return Value::integer(number);
  }
  const std::optional<double> real = read_real(self);
  return real && std::isfinite(*real) ? Value::integer(whole_part(*real)) : arguments.value_or(0, Value::integer(0));
}

Value absolute(const Value& self, const Arguments& /*arguments*/) {
  if (!self.is_integral()) return Value::real(std::abs(self.as_real()));
  return self.as_integer() < 0 ? negate(self) : Value::integer(self.as_integer());
}

Value round_number(const Value& self, const Arguments& arguments) {
  const int64_t digits = arguments.integer_or(0, 0);
  if (digits < 0 || digits > 20) fail("'round' to {} digits is not supported", digits);
  const std::string method = arguments.value_or(1, Value::own("common")).bytes();
  if (method == "common") {
    if (self.is_integral()) return Value::integer(self.as_integer());
    // Through decimal digits, since scaling by a power of ten would round twice.
    spend(20);
    return Value::real(parse_real(fmt::format("{:.{}f}", self.as_real(), digits)).value_or(self.as_real()));
  }
  if (method != "ceil" && method != "floor") fail("'round' has no method '{}'", method);
  const double scale = std::pow(10.0, static_cast<double>(digits));
  const double scaled = self.as_real() * scale;
  return Value::real(static_cast<double>(whole_part(method == "ceil" ? std::ceil(scaled) : std::floor(scaled))) /
                     scale);
}

constexpr Builtin kFilters[] = {
    {"abs", "", absolute},
    {"capitalize", "", recase_printed<Case::kCapitalized>},
    {"d", "default_value boolean", default_value},
    {"default", "default_value boolean", default_value},
    {"e", "", escape},
    {"escape", "", escape},
    {"float", "default", to_real},
    {"format", "*", format_printed},
    {"indent", "width first blank", indent},
    {"int", "default base", to_integer},
    {"lower", "", recase_printed<Case::kLower>},
    {"replace", "old new count", replace_printed},
    {"round", "precision method", round_number},
    {"safe", "", mark_safe},
    {"string", "", stringify},
    {"title", "", recase_printed<Case::kTitleWords>},
    {"tojson", "ensure_ascii indent separators sort_keys", dump},
    {"trim", "chars", trim},
    {"upper", "", recase_printed<Case::kUpper>},
};

}  // namespace

Value apply_filter(std::string_view name, const Value& self, Arguments& arguments) {
  const Builtin* filter = find_builtin(kFilters, name);
  if (!filter) filter = find_sequence_filter(name);
  if (!filter) fail("the filter '{}' is not supported", name);
  return (*filter)(self, arguments);
}

int64_t whole_part(double value) {
  if (std::isnan(value) || std::abs(value) >= 0x1p63) fail("integers past 64 bits are not supported");
  return static_cast<int64_t>(value);
}

std::optional<double> parse_real(const std::string& text) {
  return text.find_first_of("xX(") == kNotFound ? parse_double(text) : std::nullopt;
}

}  // namespace caravan::jinja
