#pragma once

#include "base/cache_line.h"
#include "cpu/simd/simd.h"

namespace caravan::cpu {
namespace {

// How far ahead of a streaming read to ask for memory. The hardware alone stops at page edges and starts slowly.
inline constexpr int kStreamAhead = 4096;

// The same, for weights that each meet `tokens` tokens. With AVX2 alone, the fastest streams do better with less.
consteval int stream_ahead([[maybe_unused]] int tokens) {
#ifdef CARAVAN_ISA_avx2
  if (tokens < 4) return kStreamAhead / 4 * tokens;
#endif
  return kStreamAhead;
}

// Asking for an address that is not mapped does no harm.
template <int kBytes>
CARAVAN_INLINE void prefetch(const std::byte* address) {
  CARAVAN_UNROLL for (int offset = 0; offset < kBytes; offset += kCacheLine) __builtin_prefetch(address + offset);
}

// Spreads the fetching of a range over the steps of a long computation, so that memory and arithmetic overlap.
class Prefetcher {
 public:
  CARAVAN_INLINE Prefetcher(const std::byte* address, size_t bytes, int steps)
      : next_(address), end_(address + bytes), lines_((static_cast<int>(bytes / kCacheLine) + steps - 1) / steps) {}

  CARAVAN_INLINE void step() {
    if (next_ >= end_) return;
    for (int line = 0; line < lines_; ++line, next_ += kCacheLine) __builtin_prefetch(next_, 0, 2);
  }

 private:
  const std::byte* next_;
  const std::byte* end_;
  int lines_;
};

}  // namespace
}  // namespace caravan::cpu
