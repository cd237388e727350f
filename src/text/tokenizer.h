#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "base/token.h"
#include "formats/gguf.h"
#include "text/marked_text.h"

namespace caravan {

struct SpecialTokens {
  std::optional<Token> bos;
  std::optional<Token> eos;
  bool add_bos = false;          // whether the model expects raw text to start with `bos`
  std::vector<Token> end;        // every token that ends a reply, from all of the model's files
  std::optional<Token> closing;  // follows a text that is to be embedded, as [SEP] does
};

// Immutable, and safe from several threads.
class Tokenizer {
 public:
  static Tokenizer from_folder(const Path& folder);
  static Tokenizer from_gguf(const Metadata& metadata);

  // The keys from which `from_gguf` makes this tokenizer again, with the tokens padded to the `vocabulary` rows of
  // the model's embedding. Throws, naming the cause, if GGUF cannot express it.
  Metadata gguf_keys(int vocabulary) const;

  // Parses special-token text outside `text.supplied`. Adds no BOS.
  std::vector<Token> encode(const MarkedText& text) const;
  std::string decode(std::span<const Token> ids) const;
  // The bytes that `id` adds in the middle of a text, which may be part of a character. Empty for an unknown id.
  std::string_view piece(Token id) const;
  // Whether decoding drops one space at the start of a text, as SentencePiece models do.
  bool strips_leading_space() const;
  // Whether `id` is structure, such as <|im_end|>, and not text to show.
  bool is_control(Token id) const;
  int size() const;
  const SpecialTokens& special() const;

 private:
  struct Parts;
  explicit Tokenizer(std::shared_ptr<const Parts> parts);

  std::shared_ptr<const Parts> parts_;
};

}  // namespace caravan
