#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "text/grammar/automaton.h"
#include "text/tokenizer.h"

namespace caravan {
namespace grammar {

// A bit for each token.
struct TokenBits {
  TokenBits() = default;
  explicit TokenBits(size_t tokens) : words((tokens + 63) / 64) {}

  bool has(Token token) const { return (words[token / 64] >> (token % 64) & 1) != 0; }
  void add(Token token) { words[token / 64] |= uint64_t{1} << (token % 64); }
  void add(Range range);
  void add(const TokenBits& other);
  void remove(const TokenBits& other);
  void invert_within(const TokenBits& all);

  std::vector<uint64_t> words;
};

// Tokens by their bytes, in the order of a depth-first walk.
class Trie {
 public:
  Trie() = default;
  Trie(const Tokenizer& tokenizer, const std::vector<Token>& tokens);

  // Adds the tokens whose bytes can follow `state`.
  void collect(Automaton& automaton, Automaton::State state, TokenBits& allowed) const;
  size_t bytes() const { return nodes_.size() * sizeof(Branch); }

 private:
  struct Branch {
    uint32_t end;  // of the nodes below it
    Token token;   // that ends here, or -1
    uint32_t depth : 24;
    uint32_t byte : 8;
  };

  std::vector<Branch> nodes_;
  size_t longest_ = 0;
};

// The short tokens that are made of one class of characters. Where a grammar takes any run of that class, as inside a
// string, their lengths alone decide, and the trie is not walked.
struct TokenSlice {
  static constexpr size_t kLongest = 16;  // in characters

  ByteSet ascii;
  bool has_all_others = false;  // every character beyond ASCII
  std::array<TokenBits, kLongest + 1> up_to_length;
  Trie trie;
};

}  // namespace grammar

class TokenIndex {
 public:
  explicit TokenIndex(Tokenizer tokenizer);

  const Tokenizer& tokenizer() const { return tokenizer_; }
  // Those that have bytes, and are neither control nor end tokens.
  const grammar::TokenBits& text_tokens() const { return text_tokens_; }
  // The text tokens whose bytes can follow `state`.
  grammar::TokenBits allowed(grammar::Automaton& automaton, grammar::Automaton::State state) const;
  size_t bytes() const;

 private:
  Tokenizer tokenizer_;
  grammar::TokenBits text_tokens_;
  std::array<grammar::TokenSlice, 2> slices_;  // a token is in the first that it fits
  grammar::Trie others_;
};

}  // namespace caravan
