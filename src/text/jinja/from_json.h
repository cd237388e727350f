#pragma once

#include "base/json.h"
#include "text/jinja/value.h"

namespace caravan::jinja {

// Every string, keys included, is marked as supplied by the caller.
Value from_json(const Json& json);
// The same from JSON text, which `source` names in errors.
Value from_json_text(std::string_view text, std::string_view source);
Value from_json_file(const Path& path);

}  // namespace caravan::jinja
