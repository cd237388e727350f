#pragma once

#include <string>
#include <string_view>

#include "harness.h"
#include "text/tokenizer.h"

namespace caravan::fuzz {

// Encodes and decodes a sample, and then `more`.
inline void use_tokenizer(const Tokenizer& tokenizer, std::string_view more) {
  const std::string text = "<s> The cafe\xCC\x81's 12345,\r\n\t \xE4\xBB\x8A\xFF<|end|>  " + std::string(more);
  const std::vector<Token> ids = tokenizer.encode({text, {{1, 9}}});
  for (const Token id : ids) require(id >= 0 && id < tokenizer.size(), "an encoded id is in the vocabulary");
  tokenizer.decode(ids);
  const Token ends[] = {0, tokenizer.size() - 1, tokenizer.size()};
  tokenizer.decode(ends);
}

}  // namespace caravan::fuzz
