#include "cpu/attention.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace caravan::cpu {
namespace {

// A span of keys is fetched once for this many rows.
constexpr int kTaskRows = 16 * kAttentionTileRows;
constexpr size_t kMostPieceBytes = size_t{8} << 20;

int padded(int head_size) { return groups_in(head_size) * kGroupValues; }

size_t thread_bytes(int rows, int size) {
  return sizeof(float) * (2 * rows * size + kAttentionTileRows * (kSpanTokens + size)) +
         rows * (sizeof(Softmax) + sizeof(Visible));
}

Visible visible_from(int position, const Run& run, const AttentionShape& shape) {
  return {shape.first_seen(position), shape.sees_ahead ? run.first_position + run.rows : position + 1};
}

}  // namespace

struct Attention::Call {
  const PagedCache& cache;
  const AttentionShape& shape;
  const float* queries;
  float* out;
  int size;
  const float* sinks = nullptr;

  // Where a task's row is in `queries` and `out`.
  size_t offset(const Task& task, int row) const {
    const size_t token = task.run->first_row + task.first_token + row / task.heads;
    return (token * shape.heads + task.first_head + row % task.heads) * cache.shape.head_size;
  }
};

size_t Attention::scratch_bytes(int threads, int head_size) {
  return threads * thread_bytes(kTaskRows, padded(head_size)) + kMostPieceBytes;
}

void Attention::store(const PagedCache& cache, std::span<const Run> runs, const float* keys, const float* values) {
  const auto [type, kv_heads, head_size, delta] = cache.shape;
  const int size = padded(head_size);
  const auto write = kernels_.cache(type).store;
  int rows = 0;
  for (const Run& run : runs) rows += run.rows;
  // Split by head: neighbouring tokens' keys share cache lines.
  pool_.run(kv_heads, rows > 1 ? 1 : kv_heads, [&](int begin, int end, int thread) {
    scratch_[thread].reserve(2 * sizeof(float) * size);
    auto* key = scratch_[thread].as<float>();
    float* value = key + size;
    std::fill_n(key, 2 * size, 0.0F);
    for (int head = begin; head < end; ++head) {
      for (const Run& run : runs) {
        for (int token = 0; token < run.rows; ++token) {
          const size_t offset =
              (static_cast<size_t>(run.first_row + token) * cache.shape.kv_heads + head) * cache.shape.head_size;
          std::copy_n(keys + offset, cache.shape.head_size, key);
          std::copy_n(values + offset, cache.shape.head_size, value);
          const int position = run.first_position + token;
          std::byte* page = cache.keys(run.pages[position / kPageTokens], head);
          write(key, value, size, position % kPageTokens, page, page + cache.values_offset);
        }
      }
    }
  });
}

void Attention::plan(const Call& call, std::span<const Run> runs) {
  const AttentionShape& shape = call.shape;
  const int task_tokens = std::max(1, kTaskRows / shape.group);
  tasks_.clear();
  for (const Run& run : runs) {
    for (int kv_head = 0; kv_head < call.cache.shape.kv_heads; ++kv_head) {
      const int first_head = std::max(0, kv_head * shape.group - shape.group_offset);
      const int heads = std::min(shape.heads, (kv_head + 1) * shape.group - shape.group_offset) - first_head;
      // Later tokens see more keys. They go first, so that the small tasks even out the threads.
      for (int end = run.rows; end > 0; end -= task_tokens) {
        const int first = std::max(0, end - task_tokens);
        const int first_span = shape.first_seen(run.first_position + first) / kSpanTokens;
        const int last_span = (visible_from(run.first_position + end - 1, run, shape).end - 1) / kSpanTokens;
        tasks_.push_back(
            {&run, kv_head, first_head, heads, first, end - first, first_span, last_span + 1 - first_span});
      }
    }
  }
}

SpanAttention Attention::prepare(const Call& call, const Task& task, int thread) {
  const int rows = task.rows();
  const int size = call.size;
  scratch_[thread].reserve(thread_bytes(rows, size));
  auto* queries = scratch_[thread].as<float>();
  float* sums = queries + rows * size;
  float* scratch = sums + rows * size;
  auto* softmax = reinterpret_cast<Softmax*>(scratch + kAttentionTileRows * (kSpanTokens + size));
  auto* visible = reinterpret_cast<Visible*>(softmax + rows);

  const float scale = call.shape.scale * std::numbers::log2e_v<float>;
  const int head_size = call.cache.shape.head_size;
  for (int row = 0; row < rows; ++row) {
    kernels_.scale(call.queries + call.offset(task, row), scale, head_size, queries + row * size);
    std::fill_n(queries + row * size + head_size, size - head_size, 0.0F);
    visible[row] = visible_from(task.run->first_position + task.first_token + row / task.heads, *task.run, call.shape);
    softmax[row] = {};
  }
  const float cap = call.shape.cap * std::numbers::log2e_v<float>;
  return {queries, visible, rows, size, 0, {}, call.cache.values_offset, softmax, sums, scratch, cap};
}

// Returns how many rows the pieces have in all.
size_t Attention::cut_into_pieces() {
  pieces_.clear();
  size_t rows = 0;
  for (int index = 0; index < std::ssize(tasks_); ++index) {
    const Task& task = tasks_[index];
    for (int span = 0; span < task.spans; ++span, rows += task.rows()) {
      pieces_.push_back({index, task.first_span + span, rows});
    }
  }
  return rows;
}

void Attention::aim(const Call& call, const Task& task, int span, SpanAttention& attention) {
  attention.first_position = span * kSpanTokens;
  const int first_seen = attention.visible[0].begin / kPageTokens;
  const int last_seen = (attention.visible[attention.rows - 1].end - 1) / kPageTokens;
  int index = attention.first_position / kPageTokens;
  for (const std::byte*& page : attention.pages) {
    page = index >= first_seen && index <= last_seen ? call.cache.keys(task.run->pages[index], task.kv_head) : nullptr;
    ++index;
  }
}

void Attention::attend_span(const Call& call, const Task& task, int span, SpanAttention& attention) const {
  aim(call, task, span, attention);
  kernels_.cache(call.cache.shape.type).attend(attention);
}

void Attention::finish(const Call& call, const Task& task, const Softmax* softmax, const float* sums) const {
  for (int row = 0; row < task.rows(); ++row) {
    float total = softmax[row].total;
    if (call.sinks != nullptr) {
      total +=
          std::exp2(call.sinks[task.first_head + row % task.heads] * std::numbers::log2e_v<float> - softmax[row].top);
    }
    kernels_.scale(sums + row * call.size, 1 / total, call.cache.shape.head_size, call.out + call.offset(task, row));
  }
}

// With too few tasks to go round, as in decoding on many cores, threads take single spans.
bool Attention::attend_in_pieces(const Call& call) {
  const int tasks = static_cast<int>(tasks_.size());
  if (pool_.threads() == 1 || tasks >= 4 * pool_.threads()) return false;
  const size_t rows = cut_into_pieces();
  const size_t bytes = rows * (call.size * sizeof(float) + sizeof(Softmax));
  if (pieces_.size() == tasks_.size() || bytes > kMostPieceBytes) return false;
  piece_results_.reserve(kMostPieceBytes);
  auto* sums = piece_results_.as<float>();
  auto* softmax = reinterpret_cast<Softmax*>(sums + rows * call.size);
  std::fill_n(softmax, rows, Softmax{});

  pool_.run(static_cast<int>(pieces_.size()), 1, [&](int begin, int end, int thread) {
    SpanAttention attention{};
    for (int index = begin; index < end; ++index) {
      const Piece& piece = pieces_[index];
      if (index == begin || piece.task != pieces_[index - 1].task)
        attention = prepare(call, tasks_[piece.task], thread);
      attention.softmax = softmax + piece.first_row;
      attention.sums = sums + piece.first_row * call.size;
      attend_span(call, tasks_[piece.task], piece.span, attention);
    }
  });
  pool_.run(tasks, 1, [&](int begin, int end, int /*thread*/) {
    for (int index = begin; index < end; ++index) {
      const Task& task = tasks_[index];
      const size_t first = std::ranges::lower_bound(pieces_, index, {}, &Piece::task)->first_row;
      for (int later = task.rows(); later < task.spans * task.rows(); ++later) {
        const size_t into = first + later % task.rows();
        kernels_.merge(softmax[into], sums + into * call.size, softmax[first + later],
                       sums + (first + later) * call.size, call.size);
      }
      finish(call, task, softmax + first, sums + first * call.size);
    }
  });
  return true;
}

void Attention::attend(const PagedCache& cache, std::span<const Run> runs, const AttentionShape& shape,
                       const float* queries, const float* sinks, float* out) {
  const Call call{cache, shape, queries, out, padded(cache.shape.head_size), sinks};
  plan(call, runs);
  if (attend_in_pieces(call)) return;
  pool_.run(static_cast<int>(tasks_.size()), 1, [&](int begin, int end, int thread) {
    for (const Task& task : std::span(tasks_).subspan(begin, end - begin)) {
      SpanAttention attention = prepare(call, task, thread);
      for (int span = 0; span < task.spans; ++span) attend_span(call, task, task.first_span + span, attention);
      finish(call, task, attention.softmax, attention.sums);
    }
  });
}

// `tokens` are those of the task's run.
void Attention::score_span(const Task& task, const SpanAttention& attention, KvType type, const Weights* tokens) const {
  const auto score = kernels_.cache(type).score;
  for (int row = 0; row < attention.rows; ++row) {
    const int in_tile = row % kAttentionTileRows;
    if (in_tile == 0) score(attention, row);
    const Weights& token = tokens[task.first_token + row / task.heads];
    const int begin = std::max(token.seen.begin, attention.first_position);
    const int end = std::min(token.seen.end, attention.first_position + kSpanTokens);
    if (begin >= end) continue;
    float* out = token.values + static_cast<size_t>(task.first_head + row % task.heads) * token.positions;
    std::copy_n(attention.scratch + in_tile * kSpanTokens + (begin - attention.first_position), end - begin,
                out + (begin - token.first_position));
  }
}

// Threads first take spans of keys, and then whole heads, so no sum is split between them.
void Attention::weigh(const PagedCache& cache, std::span<const Run> runs, const AttentionShape& shape,
                      const float* queries, float* weights, HeadSummary* summaries) {
  weights_.clear();
  first_weights_.clear();
  for (const Run& run : runs) {
    first_weights_.push_back(weights_.size());
    for (int position = run.first_position; position < run.first_position + run.rows; ++position) {
      const Visible seen = visible_from(position, run, shape);
      weights_.push_back({weights, seen.begin / kPageTokens * kPageTokens, shape.paged_positions(position), seen});
      weights += static_cast<size_t>(shape.heads) * weights_.back().positions;
    }
  }

  const Call call{cache, shape, queries, nullptr, padded(cache.shape.head_size)};
  plan(call, runs);
  cut_into_pieces();
  pool_.run(static_cast<int>(pieces_.size()), 1, [&](int begin, int end, int thread) {
    SpanAttention attention{};
    for (int index = begin; index < end; ++index) {
      const Piece& piece = pieces_[index];
      const Task& task = tasks_[piece.task];
      if (index == begin || piece.task != pieces_[index - 1].task) attention = prepare(call, task, thread);
      aim(call, task, piece.span, attention);
      attention.values_offset = 0;  // so that no values are prefetched
      score_span(task, attention, cache.shape.type, &weights_[first_weights_[task.run - runs.data()]]);
    }
  });

  pool_.run(static_cast<int>(weights_.size()) * shape.heads, 1, [&](int begin, int end, int /*thread*/) {
    for (int index = begin; index < end; ++index) {
      const auto& [values, first, positions, seen] = weights_[index / shape.heads];
      const ScoreSums sums = kernels_.distribute(values + static_cast<size_t>(index % shape.heads) * positions,
                                                 positions, {seen.begin - first, seen.end - first});
      summaries[index] = {static_cast<float>(std::log2(sums.total) - sums.moment / sums.total),
                          static_cast<float>(sums.magnitude * std::numbers::ln2 / (seen.end - seen.begin))};
    }
  });
}

}  // namespace caravan::cpu
