#pragma once

#include <string_view>

#include "text/grammar/terms.h"

namespace caravan::grammar {

// Validators disagree on what \d, \w, \s and the dot mean beyond ASCII.
enum class Reading { all_agree, any_allows };

// The texts in which the ECMAScript regular expression `pattern` finds a match. Throws, naming the construct, if it is
// malformed or not supported.
Term regex_term(Terms& terms, std::string_view pattern, Reading reading = Reading::all_agree);

}  // namespace caravan::grammar
