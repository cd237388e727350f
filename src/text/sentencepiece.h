#pragma once

#include <string_view>

#include "text/tokenizer_parts.h"

namespace caravan {

// SentencePiece's tokenizer.model.
TokenizerSpec read_sentencepiece(std::string_view bytes);
// llama2.c's tokenizer.bin: the pieces and scores of such a model, and nothing else.
TokenizerSpec read_llama2c_tokenizer(std::string_view bytes);

}  // namespace caravan
