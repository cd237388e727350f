#include "text/jinja/print.h"

#include <cmath>

#include "text/jinja/operators.h"
#include "text/jinja/text_builder.h"

namespace caravan::jinja {
namespace {

std::string spell_number(const Value& number) {
  spend(4);
  if (number.is_integral()) return std::to_string(number.as_integer());
  if (const std::string* digits = number.exact_digits()) return *digits;
  if (std::isnan(number.as_real())) return "nan";
  // The shortest digits, with an exponent in the same cases as Python.
  const std::string digits = fmt::format("{}", number.as_real());
  return digits.find_first_of(".ei") == std::string::npos ? digits + ".0" : digits;
}

// The escapes that Python and JSON share.
std::string short_escape(char32_t code, char quote) {
  if (code == '\\' || code == static_cast<char32_t>(quote)) return {'\\', static_cast<char>(code)};
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  return code == '\t' ? "\\t" : "";
}

void write_string_repr(TextBuilder& out, const MarkedText& text) {
  const bool only_single = text.text.find('\'') != std::string::npos && text.text.find('"') == std::string::npos;
  const std::string_view quote = only_single ? "\"" : "'";
  out.append(quote);
  out.append_rewritten(text, [&](const Character& character) {
    const std::string escape = short_escape(character.code, quote[0]);
    return escape.empty() && !is_printable(character.code) ? hex_escape(character.code) : escape;
  });
  out.append(quote);
}

void write_repr(TextBuilder& out, const Value& value) {
  std::string_view separator;
  switch (value.kind()) {
    case Kind::kUndefined: return out.append("Undefined");
    case Kind::kNone: return out.append("None");
    case Kind::kBoolean: return out.append(value.truthy() ? "True" : "False");
    case Kind::kInteger:
    case Kind::kReal: return out.append(spell_number(value));
    case Kind::kString:
      out.append(value.is_safe() ? "Markup(" : "");
      write_string_repr(out, value.text());
      return out.append(value.is_safe() ? ")" : "");
    case Kind::kList:
    case Kind::kTuple:
      out.append(value.is(Kind::kList) ? "[" : "(");
      for (const Value& item : value.items()) {
        out.append(std::exchange(separator, ", "));
        write_repr(out, item);
      }
      if (value.is(Kind::kList)) return out.append("]");
      return out.append(value.length() == 1 ? ",)" : ")");
    case Kind::kDict:
      out.append("{");
      for (const auto& [key, item] : value.entries()) {
        out.append(std::exchange(separator, ", "));
        write_repr(out, key);
        out.append(": ");
        write_repr(out, item);
      }
      return out.append("}");
    default: fail("printing {} is not supported", value.type_name());
  }
}

std::string json_escape(char32_t code, bool ensure_ascii) {
  if (code == '\b') return "\\b";
  if (code == '\f') return "\\f";
  std::string escape = short_escape(code, '"');
  if (!escape.empty() || (code >= ' ' && (code < 0x7F || !ensure_ascii))) return escape;
  const auto number = static_cast<uint32_t>(code);
  if (number < 0x10000) return fmt::format("\\u{:04x}", number);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((number - 0x10000) >> 10), 0xDC00 + (number & 0x3FF));
}

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style) : style_(style) {}

  void write(const Value& value, int level) {
    switch (value.kind()) {
      case Kind::kNone: return out_.append("null");
      case Kind::kBoolean: return out_.append(value.truthy() ? "true" : "false");
      case Kind::kInteger:
      case Kind::kReal: return write_number(value);
      case Kind::kString: return write_string(value.text());
      case Kind::kList:
      case Kind::kTuple: return write_array(value.items(), level);
      case Kind::kDict: return write_object(value.entries(), level);
      default: value.fail_expected("something that JSON can hold");
    }
  }

  MarkedText take() { return out_.take(); }

 private:
  void write_number(const Value& number) {
    const double real = number.as_real();
    if (std::isfinite(real)) return out_.append(spell_number(number));
    if (std::isnan(real)) return out_.append("NaN");
    out_.append(real < 0 ? "-Infinity" : "Infinity");
  }

  void write_string(const MarkedText& text) {
    out_.append("\"");
    out_.append_rewritten(text, [&](const Character& next) { return json_escape(next.code, style_.ensure_ascii); });
    out_.append("\"");
  }

  void write_array(const std::vector<Value>& items, int level) {
    out_.append("[");
    for (const Value& item : items) {
      if (&item != items.data()) out_.append(style_.item_separator);
      break_line(level + 1);
      write(item, level + 1);
    }
    if (!items.empty()) break_line(level);
    out_.append("]");
  }

  void write_object(const Dict& dict, int level) {
    std::vector<Value> keys;
    std::vector<Value> values;
    for (const auto& [key, value] : dict) {
      keys.push_back(key);
      values.push_back(value);
    }
    if (style_.sort_keys) {
      values = sorted(values, keys, false);
      keys = sorted(keys, keys, false);
    }
    out_.append("{");
    for (size_t i = 0; i < keys.size(); ++i) {
      if (i > 0) out_.append(style_.item_separator);
      break_line(level + 1);
      write_key(keys[i]);
      out_.append(style_.key_separator);
      write(values[i], level + 1);
    }
    if (!keys.empty()) break_line(level);
    out_.append("}");
  }

  void write_key(const Value& key) {
    if (key.is(Kind::kString)) return write_string(key.text());
    if (!key.is_number() && !key.is(Kind::kNone)) key.fail_expected("a key that JSON can hold");
    out_.append("\"");
    write(key, 0);
    out_.append("\"");
  }

  void break_line(int level) {
    if (!style_.indent) return;
    out_.append("\n");
    out_.append_repeated(*style_.indent, level);
  }

  const JsonStyle& style_;
  TextBuilder out_;
};

}  // namespace

Value to_string(const Value& value) {
  if (value.is(Kind::kString)) return value;
  return value.is(Kind::kUndefined) ? Value::own("") : to_repr(value);
}

Value to_repr(const Value& value) {
  TextBuilder out;
  write_repr(out, value);
  return Value::string(out.take());
}

Value to_json(const Value& value, const JsonStyle& style) {
  JsonWriter writer(style);
  writer.write(value, 0);
  return Value::string(writer.take());
}

}  // namespace caravan::jinja
