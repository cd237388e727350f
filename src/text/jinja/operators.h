#pragma once

#include "text/jinja/value.h"

// Python's operators. Each is named by its spelling in a template.
namespace caravan::jinja {

bool equal(const Value& left, const Value& right);
bool less(const Value& left, const Value& right);
bool contains(const Value& container, const Value& wanted);
// ==, !=, <, <=, >, >=, in, not in
bool compare(std::string_view op, const Value& left, const Value& right);
// +, -, *, /, //, %, **
Value calculate(std::string_view op, const Value& left, const Value& right);
Value negate(const Value& number);

// Stable, also when reversed: `items` in the order of their `keys`.
std::vector<Value> sorted(const std::vector<Value>& items, const std::vector<Value>& keys, bool reverse);

}  // namespace caravan::jinja
