#pragma once

#include <optional>

#include "base/file.h"

namespace caravan {

// The file that holds a folder's vocabulary.
struct TokenizerFile {
  enum class Kind { json, sentencepiece, tiktoken, llama2c, vocab_and_merges };

  Kind kind;
  Path path;
};

// Of several, the first in the order of `Kind`.
std::optional<TokenizerFile> find_tokenizer_file(const Path& folder);

}  // namespace caravan
