#include "engine/lookup.h"

#include <algorithm>

namespace caravan {
namespace {

constexpr int kLongestCompared = 24;
// After an edit, copying usually goes on a little past where it left off.
constexpr int kAnchoringLength = 4;
constexpr size_t kAnchorReach = 24;
constexpr int kAnchorWorth = 2;  // in matched tokens

}  // namespace

size_t Lookup::class_of(int length) {
  return std::ranges::upper_bound(kShortestOfClass, length) - kShortestOfClass - 1;
}

void Lookup::follow(std::span<const Token> tokens) {
  const bool had_guess = length_ > 0 && tokens.size() == size_ + 1;
  const bool was_right = had_guess && tokens[next_] == tokens.back();
  if (had_guess) rates_[class_of(length_)].count(was_right);
  size_ = tokens.size();
  if (was_right && length_ >= kLongestCompared) {
    ++next_;
  } else {
    search(tokens);
  }
  if (length_ >= kAnchoringLength) anchor_ = next_;
}

// Of equal matches, the latest wins, or the first past the anchor.
void Lookup::search(std::span<const Token> tokens) {
  length_ = 0;
  for (size_t next = tokens.size() - 1; next > 0; --next) {
    if (tokens[next - 1] != tokens.back()) continue;
    const size_t most = std::min<size_t>(next, kLongestCompared);
    size_t matched = 1;
    while (matched < most && tokens[next - 1 - matched] == tokens[tokens.size() - 1 - matched]) ++matched;
    const bool is_anchored = anchor_ > 0 && next > anchor_ && next <= anchor_ + kAnchorReach;
    const int length = static_cast<int>(matched) + (is_anchored ? kAnchorWorth : 0);
    if (length < length_ + (is_anchored ? 0 : 1)) continue;
    length_ = length;
    next_ = next;
    if (length >= kLongestCompared) return;
  }
}

std::vector<double> Lookup::chances(int most) const {
  std::vector<double> result;
  double chance = 1;
  for (int ahead = 0; length_ > 0 && ahead < most; ++ahead) {
    result.push_back(chance *= rates_[class_of(length_ + ahead)].chance());
  }
  return result;
}

std::vector<Token> Lookup::draft(std::span<const Token> tokens, int count) const {
  std::vector<Token> result(count);
  // Past the end of the text, the draft repeats itself.
  for (int ahead = 0; ahead < count; ++ahead) result[ahead] = tokens[next_ + ahead % (tokens.size() - next_)];
  return result;
}

}  // namespace caravan
