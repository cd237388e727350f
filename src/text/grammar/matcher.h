#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "text/grammar/grammar.h"
#include "text/tokenizer.h"

namespace caravan {

// A vocabulary, arranged for matching. Made once for a model. Immutable, and safe from several threads.
class TokenIndex;
std::shared_ptr<const TokenIndex> index_tokens(const Tokenizer& tokenizer);
size_t index_bytes(const TokenIndex& tokens);

// At the start of a reply, a SentencePiece decoder drops the first token's leading space, and so must the matcher.
enum class TextPlace { middle, start };

// Follows one text through a grammar. An end token matches where the text is complete; another control token matches
// only where the grammar names its id. Throws if a step would pass the limits on work and memory.
class Matcher {
 public:
  // Throws if the grammar names a token that the vocabulary lacks.
  Matcher(Grammar grammar, std::shared_ptr<const TokenIndex> tokens, TextPlace place = TextPlace::middle);
  Matcher(Matcher&& other) noexcept;
  ~Matcher();

  // Sets the logit of each token that cannot come next to `forbidden`. There may be more logits than tokens.
  // Throws if no token can.
  void mask(std::span<float> logits, float forbidden);
  // Both return false, and change nothing, if that cannot come next.
  bool accept(Token token);
  bool accept(std::string_view bytes);
  bool is_complete() const;
  // The memory that it holds now, with its grammar.
  size_t bytes() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace caravan
