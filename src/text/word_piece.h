#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/bpe.h"
#include "text/decoder.h"

namespace caravan {

// BERT's way to spell a word: the longest token that starts it, then the longest that continues it, and so on.
struct WordPiece {
  Token unknown = 0;          // stands for a whole word that cannot be spelled, or is too long
  std::string prefix = "##";  // of the tokens that continue a word
  size_t most_characters = 100;

  // Of `tokens`, only the vocabulary and what it withholds are used.
  void encode(const Bpe& tokens, std::string_view word, std::vector<Token>& out) const;
};

// With `cleanup`, no space comes before closing punctuation and English contractions.
Decoder word_piece_decoder(std::string prefix, bool cleanup);

// GGUF marks the tokens that start a word, with a space marker, in place of those that continue one.
std::string to_gguf_word_piece(std::string_view spelling, std::string_view prefix);
std::string from_gguf_word_piece(std::string_view spelling);

}  // namespace caravan
