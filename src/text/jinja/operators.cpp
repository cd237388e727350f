#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "text/jinja/format.h"
#include "text/jinja/strings.h"
#include "text/jinja/text_builder.h"

namespace caravan::jinja {
namespace {

[[noreturn]] void fail_operands(std::string_view op, const Value& left, const Value& right) {
  left.require_defined();
  right.require_defined();
  fail("cannot apply '{}' to {} and {}", op, left.type_name(), right.type_name());
}

bool is_list_or_tuple(const Value& value) { return value.is(Kind::kList) || value.is(Kind::kTuple); }

size_t common_prefix(const std::vector<Value>& left, const std::vector<Value>& right) {
  size_t same = 0;
  while (same < left.size() && same < right.size() && equal(left[same], right[same])) ++same;
  return same;
}

bool equal_dicts(const Dict& left, const Dict& right) {
  return left.size() == right.size() && std::all_of(left.begin(), left.end(), [&](const Dict::Entry& entry) {
           const Value* other = right.find(entry.key);
           return other && equal(entry.value, *other);
         });
}

double calculate_reals(std::string_view op, double left, double right) {
  if (op == "+") return left + right;
  if (op == "-") return left - right;
  if (op == "*") return left * right;
  if (op == "**") {
    const double power = std::pow(left, right);
    if (!std::isfinite(power)) fail("{} ** {} is not a finite real number", left, right);
    return power;
  }
  if (right == 0) fail("division by zero");
  if (op == "/") return left / right;
  double remainder = std::fmod(left, right);
  if (remainder != 0 && (remainder < 0) != (right < 0)) remainder += right;
  return op == "%" ? std::copysign(remainder, right) : std::round((left - remainder) / right);
}

int64_t calculate_integers(std::string_view op, int64_t left, int64_t right) {
  int64_t result = 1;
  bool overflow = false;
  if (op == "+") {
    overflow = __builtin_add_overflow(left, right, &result);
  } else if (op == "-") {
    overflow = __builtin_sub_overflow(left, right, &result);
  } else if (op == "*") {
    overflow = __builtin_mul_overflow(left, right, &result);
  } else if (op == "**") {
    spend(right);
    for (int64_t i = 0; i < right && !overflow; ++i) overflow = __builtin_mul_overflow(result, left, &result);
  } else if (right == 0) {
    fail("division by zero");
  } else if (right == -1) {
    return op == "%" ? 0 : calculate_integers("-", 0, left);
  } else {
    const bool rounded_up = left % right != 0 && (left < 0) != (right < 0);
    result = op == "%" ? left % right + (rounded_up ? right : 0) : left / right - (rounded_up ? 1 : 0);
  }
  if (overflow) fail("integers past 64 bits are not supported");
  return result;
}

Value add_strings(const Value& left, const Value& right) {
  // As in Jinja, whatever is added to a safe string is escaped, even though the output is not HTML.
  const bool safe = left.is_safe() || right.is_safe();
  TextBuilder result;
  result.append((safe ? escape_html(left) : left).text());
  result.append((safe ? escape_html(right) : right).text());
  return Value::string(result.take(), safe);
}

Value repeat(const Value& value, int64_t count) {
  if (value.is(Kind::kString)) return Value::string(pad({}, value.text(), count, 0), value.is_safe());
  std::vector<Value> items;
  Reservation memory;
  for (int64_t i = 0; i < count && value.truthy(); ++i) {
    memory.grow(2 * value.length() * sizeof(Value));
    for (const Value& item : value.items()) items.push_back(item);
  }
  return Value::sequence(value.kind(), std::move(items));
}

}  // namespace

bool equal(const Value& left, const Value& right) {
  spend(1);
  if (left.is_integral() && right.is_integral()) return left.as_integer() == right.as_integer();
  if (left.is_number() && right.is_number()) return left.as_real() == right.as_real();
  if (left.kind() != right.kind()) return false;
  if (left.is(Kind::kUndefined) || left.object() == right.object()) return true;
  if (left.is(Kind::kString)) {
    spend_on_bytes(std::min(left.bytes().size(), right.bytes().size()));
    return left.bytes() == right.bytes();
  }
  if (left.is(Kind::kDict)) return equal_dicts(left.entries(), right.entries());
  if (left.is(Kind::kView)) fail("comparing dict views is not supported");
  return left.is_indexable() && left.length() == right.length() &&
         common_prefix(left.items(), right.items()) == left.length();
}

bool less(const Value& left, const Value& right) {
  spend(1);
  if (left.is_integral() && right.is_integral()) return left.as_integer() < right.as_integer();
  if (left.is_number() && right.is_number()) return left.as_real() < right.as_real();
  if (left.is(Kind::kString) && right.is(Kind::kString)) {
    spend_on_bytes(std::min(left.bytes().size(), right.bytes().size()));
    return left.bytes() < right.bytes();
  }
  if (left.kind() != right.kind() || !is_list_or_tuple(left)) fail_operands("<", left, right);
  const size_t same = common_prefix(left.items(), right.items());
  if (same == left.length() || same == right.length()) return left.length() < right.length();
  return less(left.items()[same], right.items()[same]);
}

bool contains(const Value& container, const Value& wanted) {
  if (container.is(Kind::kString)) return find_first(container.bytes(), wanted.bytes()) != kNotFound;
  if (container.is(Kind::kDict)) return container.entries().find(wanted) != nullptr;
  const Elements elements(container);
  return std::any_of(elements.begin(), elements.end(), [&](const Value& item) { return equal(item, wanted); });
}

bool compare(std::string_view op, const Value& left, const Value& right) {
  if (op == "==") return equal(left, right);
  if (op == "!=") return !equal(left, right);
  if (op == "in") return contains(right, left);
  if (op == "not in") return !contains(right, left);
  const Value& low = op[0] == '<' ? left : right;
  const Value& high = op[0] == '<' ? right : left;
  return less(low, high) || (op.ends_with('=') && equal(low, high));
}

Value calculate(std::string_view op, const Value& left, const Value& right) {
  if (left.is_integral() && right.is_integral() && op != "/" && (op != "**" || right.as_integer() >= 0)) {
    return Value::integer(calculate_integers(op, left.as_integer(), right.as_integer()));
  }
  if (left.is_number() && right.is_number()) return Value::real(calculate_reals(op, left.as_real(), right.as_real()));
  if (op == "%" && left.is(Kind::kString)) return format_percent(left, right);
  if (op == "+" && left.kind() == right.kind()) {
    if (left.is(Kind::kString)) return add_strings(left, right);
    if (is_list_or_tuple(left)) {
      std::vector<Value> items = left.items();
      for (const Value& item : right.items()) items.push_back(item);
      return Value::sequence(left.kind(), std::move(items));
    }
  }
  if (op == "*") {
    const Value& count = left.is_integral() ? left : right;
    const Value& unit = left.is_integral() ? right : left;
    if (count.is_integral() && (unit.is(Kind::kString) || is_list_or_tuple(unit))) {
      return repeat(unit, count.as_integer());
    }
  }
  fail_operands(op, left, right);
}

Value negate(const Value& number) {
  if (number.is_integral()) return Value::integer(calculate_integers("-", 0, number.as_integer()));
  return Value::real(-number.as_real());
}

std::vector<Value> sorted(const std::vector<Value>& items, const std::vector<Value>& keys, bool reverse) {
  std::vector<size_t> order(items.size());
  for (size_t i = 0; i < order.size(); ++i) order[i] = i;
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return less(keys[reverse ? b : a], keys[reverse ? a : b]); });
  std::vector<Value> result;
  result.reserve(order.size());
  for (const size_t i : order) result.push_back(items[i]);
  return result;
}

}  // namespace caravan::jinja
