#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "formats/gguf.h"
#include "text/tokenizer.h"

namespace caravan {

// A SentencePiece vocabulary of single bytes, a few words, and control tokens that include the reasoning tags.
struct TinyVocabulary {
  explicit TinyVocabulary(const std::vector<std::string>& more_controls = {},
                          const std::vector<std::string>& more_words = {})
      : metadata(make_metadata(more_controls, more_words)) {}

  static Metadata make_metadata(const std::vector<std::string>& more_controls = {},
                                const std::vector<std::string>& more_words = {}) {
    constexpr int64_t kNormal = 1, kUnknown = 2, kControl = 3, kByte = 6;
    std::vector<std::string> tokens = {"<unk>", "<s>", "</s>", "<|end|>", "<|note|>", "<think>", "</think>"};
    tokens.insert(tokens.end(), more_controls.begin(), more_controls.end());
    std::vector<int64_t> types = {kUnknown};
    types.resize(tokens.size(), kControl);
    for (int byte = 0; byte < 256; ++byte) tokens.push_back(fmt::format("<0x{:02X}>", byte));
    types.resize(tokens.size(), kByte);
    tokens.insert(tokens.end(), {"▁", "▁Hello", "▁there", "?\n"});
    tokens.insert(tokens.end(), more_words.begin(), more_words.end());
    types.resize(tokens.size(), kNormal);
    return {{{"tokenizer.ggml.model", std::string("llama")},
             {"tokenizer.ggml.tokens", tokens},
             {"tokenizer.ggml.token_type", types},
             {"tokenizer.ggml.scores", std::vector<double>(tokens.size())},
             {"tokenizer.ggml.bos_token_id", int64_t{1}},
             {"tokenizer.ggml.eos_token_id", int64_t{2}},
             {"tokenizer.ggml.add_bos_token", true}}};
  }

  Token id(const std::string& token) const {
    const std::vector<std::string>& tokens = *metadata.texts("tokenizer.ggml.tokens");
    return static_cast<Token>(std::find(tokens.begin(), tokens.end(), token) - tokens.begin());
  }

  // The longest token at each place, as a model might write `text`.
  std::vector<Token> spell(std::string_view text) const {
    std::vector<Token> ids;
    while (!text.empty()) {
      Token best = -1;
      for (Token token = 0; token < tokenizer.size(); ++token) {
        const std::string_view piece = tokenizer.piece(token);
        if (piece.size() > tokenizer.piece(best).size() && text.starts_with(piece)) best = token;
      }
      ids.push_back(best);
      text.remove_prefix(tokenizer.piece(best).size());
    }
    return ids;
  }

  Metadata metadata;
  Tokenizer tokenizer = Tokenizer::from_gguf(metadata);
};

}  // namespace caravan
