#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <vector>

#include "formats/gguf.h"
#include "text/tokenizer.h"

namespace caravan {

// A SentencePiece vocabulary of single bytes, a few words, and control tokens that include the reasoning tags.
struct TinyVocabulary {
  static Metadata make_metadata() {
    constexpr int64_t kNormal = 1, kUnknown = 2, kControl = 3, kByte = 6;
    std::vector<std::string> tokens = {"<unk>", "<s>", "</s>", "<|end|>", "<|note|>", "<think>", "</think>"};
    std::vector<int64_t> types = {kUnknown};
    types.resize(tokens.size(), kControl);
    for (int byte = 0; byte < 256; ++byte) tokens.push_back(fmt::format("<0x{:02X}>", byte));
    types.resize(tokens.size(), kByte);
    tokens.insert(tokens.end(), {"▁", "▁Hello", "▁there", "?\n"});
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

  Metadata metadata = make_metadata();
  Tokenizer tokenizer = Tokenizer::from_gguf(metadata);
};

}  // namespace caravan
