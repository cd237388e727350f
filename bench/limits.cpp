// The machine's two limits, measured without the engine's kernels or its thread pool.

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <thread>
#include <vector>

#include "base/cpu_features.h"
#include "base/error.h"
#include "base/pages.h"
#include "base/stopwatch.h"
#include "measure.h"

namespace caravan::bench {
namespace {

constexpr size_t kBufferBytes = size_t{1} << 30;
constexpr size_t kPieceBytes = size_t{4} << 20;
constexpr int kLimitPasses = 21;

// The median time that the threads take to share out `pieces` pieces of work.
template <class Work>
double median_seconds(int threads, int pieces, const Work& work) {
  std::atomic<int> next = 0;
  std::vector<double> starts(kLimitPasses + 1);
  const Stopwatch clock;
  const auto serve = [&] {
    for (int index = next++; index <= kLimitPasses * pieces; index = next++) {
      if (index % pieces == 0) starts[index / pieces] = clock.seconds();
      work(index % pieces);
    }
  };
  std::vector<std::thread> others(threads - 1);
  for (std::thread& other : others) other = std::thread(serve);
  serve();
  for (std::thread& other : others) other.join();
  for (int pass = 0; pass < kLimitPasses; ++pass) starts[pass] = starts[pass + 1] - starts[pass];
  std::sort(starts.begin(), starts.end() - 1);
  return starts[kLimitPasses / 2];
}

// Memory moves in whole cache lines, so one word of each reads them all.
void read_lines(const std::byte* piece) {
  for (size_t offset = 0; offset < kPieceBytes; offset += 64) {
    __builtin_prefetch(piece + offset + 8192);
    [[maybe_unused]] const uint64_t word = *reinterpret_cast<const volatile uint64_t*>(piece + offset);
  }
}

double bytes_per_second(int threads) {
  const Pages buffer(kBufferBytes);
  std::memset(buffer.data(), 1, kBufferBytes);
  const auto read_piece = [&](int piece) { read_lines(buffer.data() + piece * kPieceBytes); };
  return kBufferBytes / median_seconds(threads, kBufferBytes / kPieceBytes, read_piece);
}

// Twelve independent instructions, each worth `products` multiply-adds.
struct Burst {
  void (*run)();
  int products;
};
constexpr int kBurstRounds = 20000;

#if defined(__x86_64__)
#define CARAVAN_TWELVE(instruction)                                          \
  asm volatile(".irp n,0,1,2,3,4,5,6,7,8,9,10,11\n" instruction "\n.endr" :: \
                   : "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11")
#else
#define CARAVAN_TWELVE(instruction)                                                             \
  asm volatile(".arch armv8.6-a\n.irp n,0,1,2,3,4,5,6,7,16,17,18,19\n" instruction "\n.endr" :: \
                   : "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v16", "v17", "v18", "v19")
#endif
#define CARAVAN_BURST(instruction)                                                  \
  [] {                                                                              \
    for (int round = 0; round < kBurstRounds; ++round) CARAVAN_TWELVE(instruction); \
  }

// The processor's widest instruction that multiplies bytes.
Burst widest_burst() {
  [[maybe_unused]] const CpuFeatures has = cpu_features();
#if defined(__x86_64__)
  if (has.avx512) return {CARAVAN_BURST("vpdpbusd %%zmm14, %%zmm15, %%zmm\\n"), 64};
  if (has.avx_vnni) return {CARAVAN_BURST("%{vex%} vpdpbusd %%ymm14, %%ymm15, %%ymm\\n"), 32};
  if (has.avx2) return {CARAVAN_BURST("vpmaddubsw %%ymm14, %%ymm15, %%ymm\\n"), 32};
#elif defined(__aarch64__)
  if (has.i8mm) return {CARAVAN_BURST("smmla v\\n\\().4s, v30.16b, v31.16b"), 32};
  if (has.dotprod) return {CARAVAN_BURST("sdot v\\n\\().4s, v30.16b, v31.16b"), 16};
  if (has.neon) return {CARAVAN_BURST("smlal v\\n\\().8h, v30.8b, v31.8b"), 8};
#endif
  fail("This processor has no vector instruction for byte products that Caravan uses.");
}

double products_per_second(int threads) {
  const Burst burst = widest_burst();
  const int pieces = 200 * threads;
  return 12.0 * kBurstRounds * burst.products * pieces / median_seconds(threads, pieces, [&](int) { burst.run(); });
}

}  // namespace

Limits measure_limits(int threads) { return {bytes_per_second(threads), products_per_second(threads)}; }

}  // namespace caravan::bench
