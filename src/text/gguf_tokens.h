#pragma once

#include <cstdint>

#include "text/added_tokens.h"

// What the reader and the writer of GGUF's tokenizer keys agree on.
namespace caravan {

// The values of tokenizer.ggml.token_type, which are SentencePiece's too.
enum class TokenType : int64_t { normal = 1, unknown = 2, control = 3, user_defined = 4, unused = 5, byte = 6 };

// Every token that ends a reply, for models with more than the eos, eot and eom keys hold.
inline constexpr const char* kEndTokensKey = "tokenizer.ggml.eos_token_ids";

// GGUF has no place for the flags of added tokens. This key of our own holds pairs: an id, then its flags as bits in
// the order of `kTokenFlags`. Another layout takes another name.
inline constexpr const char* kTokenFlagsKey = "caravan.added_token_flags.v1";
inline constexpr bool AddedToken::*kTokenFlags[] = {&AddedToken::lstrip, &AddedToken::rstrip, &AddedToken::single_word,
                                                    &AddedToken::normalized, &AddedToken::verbatim};

}  // namespace caravan
