#pragma once

#include <cstddef>
#include <string_view>

#include "base/error.h"

// So that a tokenizer costs no more than its files and its texts are worth.
namespace caravan {

inline constexpr size_t kMaxTextBytes = size_t{64} << 20;  // as given, and once normalized
inline constexpr size_t kMaxTokenBytes = size_t{16} << 10;
inline constexpr size_t kMaxSplitPatternBytes = size_t{64} << 10;
// What a stage puts before a text, or in place of a match.
inline constexpr size_t kMaxInsertedBytes = 64;
// Ids below the highest that no token has.
inline constexpr size_t kMaxUnusedIds = size_t{1} << 17;
// Each stage may multiply what the one before made. NFKC, which grows most, makes at most 11 bytes of one.
inline constexpr size_t kMaxGrowth = 16;
inline constexpr size_t kSpareBytes = 256;

inline void check_growth(std::string_view stages, size_t before, size_t after) {
  if (after <= kMaxGrowth * before + kSpareBytes) return;
  fail("the tokenizer's {} make {} bytes of {}, and the limit is {} times as many and {} more", stages, after, before,
       kMaxGrowth, kSpareBytes);
}

inline void check_token_size(std::string_view token) {
  if (token.size() > kMaxTokenBytes) fail("a token has {} bytes, and the limit is {}", token.size(), kMaxTokenBytes);
}

inline void check_highest_id(size_t id, size_t tokens) {
  if (id < tokens + kMaxUnusedIds) return;
  fail("a token has the id {}, but there are only {} tokens, and at most {} ids may be unused", id, tokens,
       kMaxUnusedIds);
}

}  // namespace caravan
