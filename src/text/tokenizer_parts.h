#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "text/added_tokens.h"
#include "text/bpe.h"
#include "text/decoder.h"
#include "text/normalizer.h"
#include "text/pre_tokenizer.h"
#include "text/tokenizer.h"
#include "text/vocabulary.h"
#include "text/word_piece.h"

namespace caravan {

// The stages on either side of byte-pair encoding.
struct TextPipeline {
  std::vector<Normalizer> normalizers;
  std::vector<PreTokenizer> pre_tokenizers;
  Decoder decoder;
  std::string description;  // of the stages before the encoding, for messages
};

// Tokens that the files name and that only other programs and chat templates ask for.
struct UnusedIds {
  std::optional<Token> unknown;
  std::optional<Token> padding;
};

// What a model's files declare, in the same form whichever files they are.
struct TokenizerSpec {
  Bpe bpe;
  TextPipeline pipeline;
  std::vector<AddedToken> added;  // ids may lie beyond the vocabulary of `bpe`
  // Whether added tokens are written as plain text even where the vocabulary's other tokens are not.
  bool added_are_plain = false;
  std::optional<int64_t> bos;
  std::optional<int64_t> eos;
  bool add_bos = false;
  std::vector<int64_t> end;
  UnusedIds unused;
  std::optional<int64_t> closing;
  std::optional<WordPiece> word_piece;  // if set, it spells words, and `bpe` has no merges
};

struct Tokenizer::Parts {
  explicit Parts(TokenizerSpec spec);

  AddedTokenMatcher original_tokens;
  AddedTokenMatcher normalized_tokens;
  StringList pieces;
  std::vector<bool> control;
  SpecialTokens special;
  Bpe bpe;
  std::optional<WordPiece> word_piece;
  TextPipeline pipeline;
  // Only passed on to GGUF files.
  std::vector<AddedToken> added;
  UnusedIds unused;
};

}  // namespace caravan
