#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "text/grammar/char_set.h"

namespace caravan::grammar {

// Strings that are sure to be of a format. Rare spellings are left out.
struct StringFormat {
  std::string pattern;  // empty if any string will do
  uint32_t longest = kUnbounded;
};

// Empty for a format that is not known. With `prefers_web`, a URI is one of HTTP or HTTPS.
std::optional<StringFormat> string_format(std::string_view name, bool prefers_web);

}  // namespace caravan::grammar
