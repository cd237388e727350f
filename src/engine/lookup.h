#pragma once

#include <array>
#include <span>
#include <vector>

#include "base/token.h"

namespace caravan {

// How often guesses have been right lately.
class HitRate {
 public:
  explicit HitRate(double prior) : prior_(prior) {}

  double chance() const { return (hits_ + kPriorTrials * prior_) / (trials_ + kPriorTrials); }
  void count(bool is_hit) {
    fade();
    hits_ += is_hit ? 1 : 0;
    trials_ += 1;
  }
  // Towards the prior.
  void fade() {
    hits_ *= kKept;
    trials_ *= kKept;
  }

 private:
  static constexpr double kPriorTrials = 3;
  static constexpr double kKept = 0.97;

  double prior_;
  double hits_ = 0;
  double trials_ = 0;
};

// Guesses that a text goes on as it did where its ending occurred before. Each guess is marked against the token that
// follows, whether or not it was drafted, so learning its worth costs no rows.
class Lookup {
 public:
  // Call it whenever `tokens` has grown.
  void follow(std::span<const Token> tokens);
  // For each of up to `most` next tokens, the chance that it and all before it are right.
  std::vector<double> chances(int most) const;
  std::vector<Token> draft(std::span<const Token> tokens, int count) const;

 private:
  static constexpr int kShortestOfClass[] = {1, 2, 3, 4, 6, 9, 14};
  static size_t class_of(int length);
  void search(std::span<const Token> tokens);

  size_t size_ = 0;    // of the text, at the latest call
  int length_ = 0;     // of the ending that occurred before
  size_t next_ = 0;    // the place of the token that followed it
  size_t anchor_ = 0;  // `next_` at the latest long match, or 0
  std::array<HitRate, std::size(kShortestOfClass)> rates_ = {HitRate(0.15), HitRate(0.3),  HitRate(0.45), HitRate(0.6),
                                                             HitRate(0.72), HitRate(0.82), HitRate(0.92)};
};

}  // namespace caravan
