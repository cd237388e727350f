// Jinja's tests: what follows `is`.

#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"

namespace caravan::jinja {
namespace {

struct Comparison {
  std::string_view names;
  std::string_view op;
};

constexpr Comparison kComparisons[] = {
    {"== eq equalto", "=="},   {"!= ne", "!="}, {"< lt lessthan", "<"}, {"<= le", "<="},
    {"> gt greaterthan", ">"}, {">= ge", ">="}, {"in", "in"},
};

bool leaves_remainder(const Value& number, const Value& divisor, int remainder) {
  return equal(calculate("%", number, divisor), Value::integer(remainder));
}

std::optional<bool> test_alone(std::string_view name, const Value& self) {
  if (name == "defined") return !self.is(Kind::kUndefined);
  if (name == "undefined") return self.is(Kind::kUndefined);
  if (name == "none") return self.is(Kind::kNone);
  if (name == "string") return self.is(Kind::kString);
  if (name == "mapping") return self.is(Kind::kDict);
  if (name == "boolean") return self.is(Kind::kBoolean);
  if (name == "true") return self.is(Kind::kBoolean) && self.truthy();
  if (name == "false") return self.is(Kind::kBoolean) && !self.truthy();
  if (name == "integer") return self.is(Kind::kInteger) || self.exact_digits();
  if (name == "float") return self.is(Kind::kReal) && !self.exact_digits();
  if (name == "number") return self.is_number();
  // Python judges these three by a value's methods, and an undefined value has them all.
  const bool sized = self.is(Kind::kUndefined) || self.is(Kind::kString) || self.is(Kind::kDict);
  if (name == "sequence") return sized || self.is_indexable();
  if (name == "iterable") return sized || self.has_items() || self.is(Kind::kLoop);
  if (name == "callable") return self.is(Kind::kUndefined) || self.is(Kind::kFunction) || self.is(Kind::kLoop);
  if (name == "escaped") return self.is_safe();
  if (name == "even" || name == "odd") return leaves_remainder(self, Value::integer(2), name == "odd" ? 1 : 0);
  if (name == "lower" || name == "upper") {
    Arguments none;
    return get_attribute(to_string(self), name == "lower" ? "islower" : "isupper").call(none).truthy();
  }
  return std::nullopt;
}

}  // namespace

bool apply_test(std::string_view name, const Value& self, Arguments& arguments) {
  if (const std::optional<bool> result = test_alone(name, self)) {
    arguments.bind(name, "");
    return *result;
  }
  const auto other = [&]() -> const Value& {
    arguments.bind(name, "other");
    return arguments.required(0);
  };
  for (const Comparison& comparison : kComparisons) {
    if (is_one_of(name, comparison.names)) return compare(comparison.op, self, other());
  }
  if (name == "divisibleby") return leaves_remainder(self, other(), 0);
  if (name == "sameas")
    return self.kind() == other().kind() && self.object() == other().object() && equal(self, other());
  fail("the test '{}' is not supported", name);
}

}  // namespace caravan::jinja
