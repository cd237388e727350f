#pragma once

#include <span>
#include <vector>

#include "base/pages.h"
#include "cpu/kernels.h"
#include "cpu/paged_cache.h"
#include "cpu/thread_pool.h"

namespace caravan::cpu {

// Writes the cache, and shares attention among threads. Spans of keys merge in order whichever thread took them.
class Attention {
 public:
  Attention(const Kernels& kernels, ThreadPool& pool) : kernels_(kernels), pool_(pool), scratch_(pool.threads()) {}

  static size_t scratch_bytes(int threads, int head_size);

  void store(const PagedCache& cache, std::span<const Run> runs, const float* keys, const float* values);
  void attend(const PagedCache& cache, std::span<const Run> runs, const AttentionShape& shape, const float* queries,
              const float* sinks, float* out);
  void weigh(const PagedCache& cache, std::span<const Run> runs, const AttentionShape& shape, const float* queries,
             float* weights, HeadSummary* summaries);

 private:
  struct Call;
  // Some tokens of one run, with all the query heads of one KV head. Its rows are [token][head].
  struct Task {
    const Run* run;
    int kv_head;
    int first_head;
    int heads;
    int first_token;
    int tokens;
    int first_span;
    int spans;

    int rows() const { return tokens * heads; }
  };
  // One span of one task, and where its result waits to be merged.
  struct Piece {
    int task;
    int span;
    size_t first_row;
  };
  // One token's part of what `weigh` gives.
  struct Weights {
    float* values;  // [head][positions]
    int first_position;
    int positions;
    Visible seen;
  };

  void plan(const Call& call, std::span<const Run> runs);
  SpanAttention prepare(const Call& call, const Task& task, int thread);
  size_t cut_into_pieces();
  static void aim(const Call& call, const Task& task, int span, SpanAttention& attention);
  void score_span(const Task& task, const SpanAttention& attention, KvType type, const Weights* tokens) const;
  void attend_span(const Call& call, const Task& task, int span, SpanAttention& attention) const;
  void finish(const Call& call, const Task& task, const Softmax* softmax, const float* sums) const;
  bool attend_in_pieces(const Call& call);

  const Kernels& kernels_;
  ThreadPool& pool_;
  std::vector<Pages> scratch_;  // one for each thread
  std::vector<Task> tasks_;
  std::vector<Piece> pieces_;
  Pages piece_results_;
  std::vector<Weights> weights_;
  std::vector<size_t> first_weights_;  // for each run, an index into `weights_`
};

}  // namespace caravan::cpu
