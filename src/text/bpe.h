#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "text/vocabulary.h"

namespace caravan {

struct BpeOptions {
  bool ignore_merges = false;    // a word that is in the vocabulary is one token, whatever the merges say
  bool byte_fallback = false;    // a character that is not in the vocabulary becomes <0xNN> tokens
  bool fuse_unknown = false;     // a run of characters that cannot be spelled gives one `unknown`
  std::optional<Token> unknown;  // without it such characters are dropped
};

// Byte-pair encoding: starting from characters, joins the best-ranked pair of neighbours until none is left.
//
// A merge is filed under the token that it makes, not under its two halves. Loading then costs one lookup a merge,
// and SentencePiece's scores, which rank a token however it is split, fit the same table.
class Bpe {
 public:
  // Buffers that one caller reuses from word to word.
  class Scratch {
    friend class Bpe;

    struct Symbol {
      uint32_t begin;     // in `spelled`
      uint32_t size;      // 0 once joined to the symbol before it
      uint32_t previous;  // an index; unused in the first symbol
      uint32_t next;      // an index; one past the end in the last symbol
      Token id;
    };
    struct Candidate {
      uint32_t rank;
      uint32_t left;  // an index into `symbols`
      uint32_t size;  // of both symbols when it was queued; if that has changed, the candidate is stale
      Token id;
    };

    std::vector<Token> seeds;  // the characters, before any merge
    std::string spelled;       // the spellings of the symbols, end to end
    std::vector<Symbol> symbols;
    std::vector<Candidate> queue;
  };

  Bpe(Vocabulary vocabulary, BpeOptions options);

  void reserve_merges(size_t count) { merges_.reserve(count); }
  // Ranks the merge after all those added so far.
  void add_merge(std::string_view left, std::string_view right);
  // The same, from the halves written with a space between them.
  void add_merge(std::string_view pair);
  // In place of merges: any two neighbours that spell a token join, higher scores first.
  void rank_by_score(std::span<const double> scores);
  // Keeps `id` from being made out of ordinary text.
  void withhold(Token id);

  const Vocabulary& vocabulary() const { return vocabulary_; }
  const BpeOptions& options() const { return options_; }
  bool is_withheld(Token id) const { return withheld_[id]; }
  void encode(std::string_view word, Scratch& scratch, std::vector<Token>& out) const;

  // The ranking in each of its two forms, whichever it was given in. Scores are whole numbers, exact as floats.
  std::vector<std::string> merge_list() const;
  std::vector<double> scores() const;
  static constexpr double kLowestScore = -1e9;
  // A token that merging does not make of its own spelling. Without one, `ignore_merges` changes nothing.
  std::optional<Token> unreachable_token() const;

 private:
  static constexpr uint32_t kNone = UINT32_MAX;

  struct Merge {
    uint32_t left_size;  // bytes in the left half
    uint32_t next;       // the rank of another merge that makes the same token
  };

  uint32_t rank(Token id, uint32_t left_size) const;
  // Moves about `bytes` from the start of `word` to the end of `seeds`.
  void seed(std::string_view& word, size_t bytes, bool& after_unknown, std::vector<Token>& seeds) const;
  void merge_seeds(Scratch& scratch) const;
  // False if the windows did not agree.
  bool merge_in_windows(std::string_view word, size_t window_bytes, Scratch& scratch, std::vector<Token>& out) const;
  void merge(std::string_view word, Scratch& scratch, std::vector<Token>& out) const;
  void propose(uint32_t left, Scratch& scratch) const;
  static bool later(const Scratch::Candidate& a, const Scratch::Candidate& b);

  Vocabulary vocabulary_;
  BpeOptions options_;
  std::vector<uint32_t> ranks_;  // by token: its rank by score, or that of the last merge that makes it
  std::vector<Merge> merges_;    // by rank; empty when ranked by score
  std::vector<bool> withheld_;
  std::string joined_;  // used while adding merges
};

}  // namespace caravan
