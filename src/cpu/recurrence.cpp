#include "cpu/recurrence.h"

#include <algorithm>

namespace caravan::cpu {
namespace {

// With the pointers to rows moved on.
DeltaChunk from_row(DeltaChunk chunk, size_t row) {
  const size_t value_heads = static_cast<size_t>(chunk.heads) * chunk.shape.group;
  const size_t values = value_heads * chunk.shape.value_size;
  chunk.inputs += row * (2 * chunk.heads * chunk.key_size + values);
  chunk.gates += row * values;
  chunk.out += row * values;
  chunk.strengths += row * value_heads;
  chunk.decays += row * value_heads;
  return chunk;
}

}  // namespace

size_t Recurrence::scratch_bytes(const CacheShape& shape) {
  if (!shape.is_recurrent()) return 0;
  const StateLayout layout = state_layout(shape);
  return sizeof(float) * kChunkTokens * (layout.channels + 2 * (layout.key_size + kChunkTokens + layout.value_size));
}

void Recurrence::run(const PagedCache& cache, std::span<const Run> runs, const DeltaChunk& batch) {
  DeltaChunk whole = batch;
  whole.layout = state_layout(cache.shape);
  whole.shape = cache.shape.delta;
  whole.key_size = cache.shape.head_size;
  whole.heads = cache.shape.kv_heads;
  const int count = static_cast<int>(runs.size());
  // By head first, so that every thread's share has long runs and short ones alike.
  pool_.run(whole.heads * count, 1, [&](int begin, int end, int thread) {
    scratch_[thread].reserve(scratch_bytes(cache.shape));
    for (int task = begin; task < end; ++task) {
      const Run& run = runs[task % count];
      for (int done = 0; done < run.rows;) {
        const int index = (run.first_position + done) / kChunkTokens;
        DeltaChunk chunk = from_row(whole, run.first_row + done);
        chunk.head = task / count;
        chunk.first = (run.first_position + done) % kChunkTokens;
        chunk.end = std::min(kChunkTokens, chunk.first + run.rows - done);
        chunk.page = cache.state(run.pages[index], chunk.head);
        chunk.earlier = chunk.first == 0 && index > 0 ? cache.state(run.pages[index - 1], chunk.head) : nullptr;
        chunk.scratch = scratch_[thread].as<float>();
        kernels_.recur(chunk);
        done += chunk.end - chunk.first;
      }
    }
  });
}

}  // namespace caravan::cpu
