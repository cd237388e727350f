#include "vulkan/recurrence.h"

#include <algorithm>

namespace caravan::vulkan {
namespace {

// These follow the shaders.
constexpr uint32_t kDeltaThreads = 64;
constexpr uint32_t kMostStagedTokens = 8;
constexpr int32_t kOverwritten = -1;

// Of keys in shared memory, and as many of queries.
constexpr uint32_t kStagedFloats = 1024;

// The runs cut at the ends of chunks, as in delta.glsl.
struct Chunks {
  explicit Chunks(std::span<const Run> all) {
    std::vector<int32_t> fields;
    for (const Run& run : all) {
      if (run.rows == 0) continue;
      ++runs;
      table.push_back(static_cast<int32_t>(count));
      end_row = std::max<uint32_t>(end_row, run.first_row + run.rows);
      tokens += run.rows;
      const int end = run.first_position + run.rows;
      const int32_t earlier = run.first_position > 0 ? run.pages[(run.first_position - 1) / kChunkTokens] : 0;
      for (int position = run.first_position; position < end; ++count) {
        const int index = position / kChunkTokens;
        const int next = std::min(end, (index + 1) * kChunkTokens);
        const bool is_kept = next == end || run.pages[index + 1] != run.pages[index];
        fields.insert(fields.end(), {run.first_row + position - run.first_position, position, next - position,
                                     is_kept ? run.pages[index] : kOverwritten, run.first_position, earlier});
        longest = std::max<uint32_t>(longest, next - position);
        position = next;
      }
    }
    table.push_back(static_cast<int32_t>(count));
    table.insert(table.end(), fields.begin(), fields.end());
  }

  std::vector<int32_t> table;
  uint32_t runs = 0;  // that have rows
  uint32_t count = 0;
  uint32_t longest = 0;
  uint32_t end_row = 0;
  uint64_t tokens = 0;
};

struct DeltaConstants {
  DeltaConstants(const GpuCache& cache, const StatePage& page, uint32_t run_count, float norm_epsilon)
      : pages(cache.pages),
        page_floats(page.floats),
        first_tile(page.first_tile),
        tile_floats(page.tile_floats),
        heads(cache.shape.kv_heads),
        group(cache.shape.delta.group),
        key_size(cache.shape.head_size),
        value_size(cache.shape.delta.value_size),
        taps(cache.shape.delta.taps),
        runs(run_count),
        epsilon(norm_epsilon) {}

  uint32_t pages, page_floats, first_tile, tile_floats, heads, group, key_size, value_size, taps, runs;
  float epsilon;
  uint32_t first_head = 0;
};

}  // namespace

Recurrence::Recurrence(Recorder& recorder, const Workload& workload)
    : recorder_(recorder), mixed_(recorder.allocator), factors_(recorder.allocator) {
  const auto [mixed, factors] = scratch_bytes(workload.recurrent, workload.rows);
  mixed_.reserve(mixed);
  factors_.reserve(factors);
}

std::array<uint64_t, 2> Recurrence::scratch_bytes(const CacheShape& shape, uint64_t rows) {
  const uint64_t each = rows * shape.kv_heads * sizeof(float);
  return {each * StatePage(shape).channels, each * shape.delta.group * 2};
}

void Recurrence::run(const GpuCache& cache, std::span<const Run> runs, const DeltaRule& rule, const View& out) {
  const Chunks chunks(runs);
  if (chunks.count == 0 || cache.shape.kv_heads == 0) return;
  const StatePage page(cache.shape);
  DeltaConstants constants(cache, page, chunks.runs, rule.epsilon);
  const auto [mixed_bytes, factor_bytes] = scratch_bytes(cache.shape, chunks.end_row);
  const View mixed = mixed_.reserve(mixed_bytes);
  const View factors = factors_.reserve(factor_bytes);
  const View inputs = view_of(rule.inputs).part(0, mixed_bytes);
  const View table = recorder_.table(chunks.table);
  const uint32_t value_heads = constants.heads * constants.group;
  const auto for_held_heads = [&](const auto& use) {
    for (constants.first_head = 0; constants.first_head < constants.heads;) {
      const auto [held, count] = cache.heads_from(constants.first_head, constants.heads);
      use(held, count);
      constants.first_head += count;
    }
  };

  const uint32_t factor_count = chunks.end_row * value_heads;
  recorder_.dispatch({Shader::delta_factors}, {{parts_of(factor_count, kDeltaThreads), 1, 1}},
                     std::array{factor_count, value_heads},
                     {{view_of(rule.decays)},
                      {view_of(rule.strengths)},
                      {view_of(rule.rates)},
                      {view_of(rule.decay_bias)},
                      written(factors)});
  for_held_heads([&](const View& held, uint32_t count) {
    recorder_.dispatch({Shader::delta_convolve}, {{count * (2 + constants.group), chunks.longest, chunks.count}},
                       constants, {{table}, {inputs}, {held}, {view_of(rule.taps)}, written(mixed)});
  });

  const uint32_t staged = std::clamp(kStagedFloats / (page.key_groups * 32), 1U, kMostStagedTokens);
  for_held_heads([&](const View& held, uint32_t count) {
    recorder_.charge(4 * chunks.tokens * count * constants.group * constants.key_size * constants.value_size);
    recorder_.dispatch({Shader::delta_states, {page.key_groups, staged}}, {{page.tiles, count, chunks.runs}}, constants,
                       {{table}, {mixed}, {factors}, written(held), written(out)});
  });

  recorder_.dispatch({Shader::delta_finish}, {{value_heads, chunks.longest, chunks.count}}, constants,
                     {{table}, {view_of(rule.gates)}, {view_of(rule.norm)}, written(out)});
  for_held_heads([&](const View& held, uint32_t count) {
    recorder_.dispatch({Shader::delta_store}, {{parts_of(page.channels, kDeltaThreads), count, chunks.count}},
                       constants, {{table}, {inputs}, {mixed}, written(held)});
  });
}

}  // namespace caravan::vulkan
