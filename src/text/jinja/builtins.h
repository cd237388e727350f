#pragma once

#include <ctime>
#include <optional>

#include "text/jinja/arguments.h"

namespace caravan::jinja {

// What a template's raise_exception throws.
class Refusal : public Error {
 public:
  using Error::Error;
};

// Both throw, naming it, for a filter or test outside the subset.
Value apply_filter(std::string_view name, const Value& self, Arguments& arguments);
bool apply_test(std::string_view name, const Value& self, Arguments& arguments);

// Each is null if there is none of that name.
const Builtin* find_sequence_filter(std::string_view name);
const Builtin* find_method(const Value& self, std::string_view name);

// range, dict, raise_exception and strftime_now.
void add_global_functions(Dict& globals, std::time_t now);
// Python's dict(...).
std::shared_ptr<Dict> dict_from_arguments(const Arguments& arguments);
// Toward zero. Throws if the result is past 64 bits.
int64_t whole_part(double value);
// Empty unless all of `text` is a decimal number.
std::optional<double> parse_real(const std::string& text);

}  // namespace caravan::jinja
