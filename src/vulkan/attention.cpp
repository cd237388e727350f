#include "vulkan/attention.h"

#include <algorithm>
#include <bit>
#include <cassert>
#include <cstring>

namespace caravan::vulkan {
namespace {

// These follow the shaders.
constexpr uint32_t kSpan = 128;
constexpr uint32_t kMergeThreads = 64;
constexpr uint32_t kLeastQueries = 4;
constexpr uint32_t kMostQueries = 16;
constexpr uint32_t kSharedQuads = 1024;  // of queries, in half the shared memory that every device has
constexpr uint64_t kQuadBytes = 16;

// Enough for a round of tiles to keep a large GPU busy.
constexpr uint64_t kPartialBytes = uint64_t{32} << 20;

// As in tiles.glsl.
struct Tile {
  int32_t first_row;
  int32_t first_position;
  int32_t pages;
  int32_t least_end;
  int32_t first_query;
  int32_t count;
  int32_t first_result;
};

struct Constants {
  Constants(const GpuCache& cache, const AttentionShape& shape)
      : pages(cache.pages),
        size(cache.shape.head_size),
        heads(shape.heads),
        group(shape.group),
        group_offset(shape.group_offset),
        window(shape.window),
        scale(shape.scale),
        cap(shape.cap),
        has_sinks(shape.sinks != nullptr) {}

  uint32_t pages, first_kv_head = 0, size, heads, group, group_offset, window;
  float scale, cap;
  uint32_t first_tile = 0, round_heads = 0, has_sinks;
};

// The runs cut into tiles, and the pages that they see.
struct Tiling {
  Tiling(std::span<const Run> runs, const AttentionShape& shape, int tile_queries) {
    int64_t count = 0;
    for (const Run& run : runs) count += parts_of(int64_t{run.rows} * shape.group, tile_queries);
    const auto tile_numbers = static_cast<int32_t>(count * sizeof(Tile) / sizeof(int32_t));
    for (const Run& run : runs) {
      if (run.rows == 0) continue;
      const int first_page = shape.first_seen(run.first_position) / kPageTokens;
      const int32_t start = tile_numbers + static_cast<int32_t>(pages.size()) - first_page;
      pages.insert(pages.end(), run.pages.begin() + first_page,
                   run.pages.begin() + pages_for(run.first_position + run.rows));
      const int queries = run.rows * shape.group;
      const int least_end = shape.sees_ahead ? run.first_position + run.rows : 0;
      for (int first = 0; first < queries; first += tile_queries) {
        tiles.push_back(
            {run.first_row, run.first_position, start, least_end, first, std::min(tile_queries, queries - first), 0});
      }
    }
  }

  std::vector<int32_t> table() const {
    std::vector<int32_t> numbers(tiles.size() * sizeof(Tile) / sizeof(int32_t));
    std::memcpy(numbers.data(), tiles.data(), tiles.size() * sizeof(Tile));
    numbers.insert(numbers.end(), pages.begin(), pages.end());
    return numbers;
  }

  std::vector<Tile> tiles;
  std::vector<int32_t> pages;
};

uint32_t spans_of(const Tile& tile, const AttentionShape& shape) {
  const int first = shape.first_seen(tile.first_position + tile.first_query / shape.group);
  const int last =
      std::max(tile.first_position + (tile.first_query + tile.count - 1) / shape.group, tile.least_end - 1);
  return last / kSpan - first / kSpan + 1;
}

uint32_t most_queries(uint32_t quads) {
  return std::clamp(std::bit_floor(kSharedQuads / std::max(quads, 1U)), kLeastQueries, kMostQueries);
}

// Of one tile, span and KV head.
uint64_t partial_bytes(uint32_t queries, uint32_t quads) { return kQuadBytes * queries * (quads + 1); }

// Tiles whose partial results fit in the scratch together.
struct Round {
  uint32_t first_tile = 0;
  uint32_t tiles = 0;
  uint32_t spans = 0;
  uint32_t most_spans = 0;
};

}  // namespace

Attention::Attention(Recorder& recorder, const Workload& workload)
    : recorder_(recorder), partials_(recorder.allocator) {
  partials_.reserve(std::min(scratch_bytes(workload), recorder.limits.binding_bytes));
}

uint64_t Attention::least_scratch_bytes(const Workload& workload) {
  const uint32_t quads = GpuCache::quads_of({KvType::q8_0, 1, workload.head_size});
  return parts_of(workload.context, kSpan) * partial_bytes(kMostQueries, quads);
}

uint64_t Attention::scratch_bytes(const Workload& workload) {
  const uint64_t least = least_scratch_bytes(workload);
  const uint64_t tiles = uint64_t{parts_of(workload.rows, kLeastQueries)} * workload.heads;
  return std::max(least, std::min(kPartialBytes, least * tiles));
}

void Attention::store(const GpuCache& cache, std::span<const Run> runs, const View& keys, const View& values) {
  std::vector<int32_t> places;
  for (const Run& run : runs) {
    for (int token = 0; token < run.rows; ++token) {
      const int position = run.first_position + token;
      places.insert(places.end(), {run.first_row + token, run.pages[position / kPageTokens], position % kPageTokens});
    }
  }
  const View table = recorder_.table(places);
  const uint32_t kv_heads = cache.shape.kv_heads;
  for (uint32_t first = 0; first < kv_heads;) {
    const auto [held, count] = cache.heads_from(first, kv_heads);
    recorder_.dispatch(cache.kernel(Shader::store), {{count, static_cast<uint32_t>(places.size() / 3), 1}},
                       std::array{cache.pages, first, kv_heads, static_cast<uint32_t>(cache.shape.head_size)},
                       {{keys}, {values}, {table}, written(held)});
    first += count;
  }
}

void Attention::attend(const GpuCache& cache, std::span<const Run> runs, const AttentionShape& shape,
                       const View& queries, const View& out) {
  uint32_t longest = 0;
  for (const Run& run : runs) longest = std::max<uint32_t>(longest, run.rows * shape.group);
  if (longest == 0 || shape.heads == 0) return;
  const uint32_t quads = GpuCache::quads_of(cache.shape);
  const uint32_t tile_queries = std::clamp(std::bit_ceil(longest), kLeastQueries, most_queries(quads));
  Tiling tiling(runs, shape, static_cast<int>(tile_queries));

  const uint32_t kv_heads = cache.shape.kv_heads;
  const uint64_t partial = partial_bytes(tile_queries, quads);
  uint64_t most_spans = 0;
  uint64_t all_spans = 0;
  for (const Tile& tile : tiling.tiles) {
    most_spans = std::max<uint64_t>(most_spans, spans_of(tile, shape));
    all_spans += spans_of(tile, shape);
  }
  partials_.reserve(most_spans * partial);
  const View partials = partials_.all();
  // Heads are parted before tiles are, since tiles share their keys.
  const uint32_t round_heads = std::clamp<uint64_t>(partials.bytes / (all_spans * partial), 1, kv_heads);

  std::vector<Round> rounds(1);
  for (Tile& tile : tiling.tiles) {
    const uint32_t spans = spans_of(tile, shape);
    if (partial * round_heads * (rounds.back().spans + spans) > partials.bytes) {
      rounds.push_back({rounds.back().first_tile + rounds.back().tiles});
    }
    Round& round = rounds.back();
    tile.first_result = static_cast<int32_t>(round.spans);
    round = {round.first_tile, round.tiles + 1, round.spans + spans, std::max(round.most_spans, spans)};
  }

  const View table = recorder_.table(tiling.table());
  for (Constants constants(cache, shape); constants.first_kv_head < kv_heads;) {
    const auto [held, count] = cache.heads_from(constants.first_kv_head, round_heads);
    constants.round_heads = count;
    for (const Round& round : rounds) {
      constants.first_tile = round.first_tile;
      recorder_.charge(uint64_t{round.spans} * kSpan * count * tile_queries * cache.shape.head_size * 2);
      recorder_.dispatch(cache.kernel(Shader::attend, tile_queries, tile_queries / kLeastQueries),
                         {{round.most_spans, round.tiles, count}}, constants,
                         {{held}, {held}, {queries}, {table}, written(partials)});
      recorder_.dispatch(cache.kernel(Shader::merge_spans, tile_queries),
                         {{parts_of(uint64_t{tile_queries} * quads, kMergeThreads), round.tiles, count}}, constants,
                         {{view_of(shape.sinks)}, {}, {}, {table}, {partials}, written(out)});
    }
    constants.first_kv_head += count;
  }
}

void Attention::weigh(const GpuCache& cache, std::span<const Run> runs, const AttentionShape& shape,
                      const View& queries, const View& weights, const View& summaries) {
  assert(!shape.sees_ahead);  // a row's weights end with its own page
  Tiling tiling(runs, shape, shape.group);
  if (tiling.tiles.empty()) return;
  int32_t positions = 0;
  for (Tile& tile : tiling.tiles) {
    tile.first_result = positions;
    positions += shape.paged_positions(tile.first_position + tile.first_query / shape.group);
  }
  const View table = recorder_.table(tiling.table());
  const uint32_t kv_heads = cache.shape.kv_heads;
  for (Constants constants(cache, shape); constants.first_kv_head < kv_heads;) {
    const auto [held, count] = cache.heads_from(constants.first_kv_head, kv_heads);
    recorder_.charge(uint64_t{count} * constants.group * constants.size * positions);
    recorder_.dispatch(cache.kernel(Shader::weigh),
                       {{constants.group, static_cast<uint32_t>(tiling.tiles.size()), count}}, constants,
                       {{held},
                        {held},
                        {queries},
                        {table},
                        written(weights.floats(uint64_t{constants.heads} * positions)),
                        written(summaries)});
    constants.first_kv_head += count;
  }
}

void Attention::copy_page(const GpuCache& cache, int from, int to) {
  if (from == to) return;
  const uint64_t bytes = GpuCache::head_page_bytes(cache.shape);
  for (int head = 0; head < cache.shape.kv_heads; ++head) {
    const View pages = cache.heads_from(head, 1).first;
    recorder_.copy(pages.part(from * bytes, bytes), pages.part(to * bytes, bytes));
  }
}

}  // namespace caravan::vulkan
