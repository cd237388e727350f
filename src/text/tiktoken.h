#pragma once

#include <string_view>

#include "text/tokenizer_parts.h"

namespace caravan {

// Llama 3.1 gave names to three of the reserved tokens, and renumbered the rest.
enum class Llama3Names { of_3_0, since_3_1 };

// Llama 3's tokenizer.model: on each line a token's bytes in Base64, and its rank. The split and the 256 special
// tokens that follow the ranks are not in the file.
TokenizerSpec read_llama3_tiktoken(std::string_view text, Llama3Names names);

}  // namespace caravan
