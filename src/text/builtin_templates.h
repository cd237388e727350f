#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/file.h"

namespace caravan {

// Meta's folders hold no chat template. Gives one in the format of the model in `folder`, if its files show what
// that is, and logs the choice.
std::optional<std::string> builtin_template(const Path& folder);

// The same for the format that one of Ollama's Go templates writes, which its markers show.
std::optional<std::string> builtin_template_like(std::string_view go_template);

}  // namespace caravan
