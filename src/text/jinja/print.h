#pragma once

#include <optional>

#include "text/jinja/value.h"

namespace caravan::jinja {

// Python's str() and repr(). Both give strings.
Value to_string(const Value& value);
Value to_repr(const Value& value);

// The options of Python's json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<MarkedText> indent;
  MarkedText item_separator{", ", {}};
  MarkedText key_separator{": ", {}};
};

Value to_json(const Value& value, const JsonStyle& style);

}  // namespace caravan::jinja
