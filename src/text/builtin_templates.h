#pragma once

#include <optional>
#include <string>

#include "base/file.h"

namespace caravan {

// Meta's folders hold no chat template. Gives one in the format of the model in `folder`, if its files show what
// that is, and logs the choice.
std::optional<std::string> builtin_template(const Path& folder);

}  // namespace caravan
