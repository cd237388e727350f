#pragma once

#include "text/jinja/arguments.h"

namespace caravan::jinja {

// Python's `pattern % values`.
Value format_percent(const Value& pattern, const Value& values);
// Python's `pattern.format(...)`.
Value format_braces(const Value& pattern, const Arguments& arguments);

}  // namespace caravan::jinja
