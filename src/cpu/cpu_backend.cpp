#include "cpu/cpu_backend.h"

#include <algorithm>
#include <cassert>
#include <cstring>
#include <vector>

#include "cpu/attention.h"
#include "cpu/expert_mixer.h"
#include "cpu/matmul.h"
#include "cpu/recurrence.h"

namespace caravan::cpu {
namespace {

// Fewer rows than this are not worth another thread's attention.
constexpr int kRowGrain = 8;
constexpr size_t kScaledAtOnce = 4096;

struct CpuBuffer final : Buffer {
  explicit CpuBuffer(size_t floats) : memory(floats * sizeof(float)) {}
  Pages memory;
};

float* floats_of(const Buffer* buffer) {
  return buffer == nullptr ? nullptr : static_cast<const CpuBuffer*>(buffer)->memory.as<float>();
}

Matmul::Source source_of(const Input& input) {
  return {floats_of(input.values), input.rows, floats_of(input.norm), input.epsilon};
}

Matmul::Target target_of(const Linear& weights, Buffer* out) {
  return {static_cast<const PackedMatrix*>(weights.matrix), floats_of(weights.bias), floats_of(out)};
}

Matmul::Gated gated_of(const FeedForward& weights, Buffer& out) {
  return {target_of(weights.gate, nullptr), target_of(weights.up, nullptr),
          target_of({weights.down, weights.down_bias}, &out), weights.activation};
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(const Kernels& kernels, int threads, size_t weight_bytes)
      : kernels_(kernels),
        weights_(weight_bytes),
        pool_(threads),
        matmul_(kernels, pool_),
        experts_(kernels, pool_, matmul_),
        attention_(kernels, pool_),
        recurrence_(kernels, pool_) {}

  std::unique_ptr<Buffer> make_buffer(size_t floats) override { return std::make_unique<CpuBuffer>(floats); }
  std::unique_ptr<Matrix> make_matrix(const MatrixShape& shape, const RowReader& read) override {
    return std::make_unique<PackedMatrix>(shape, read, pool_, weights_);
  }
  std::unique_ptr<Matrix> make_streamed_matrix(const MatrixShape& shape, RowReader read) override {
    return std::make_unique<PackedMatrix>(shape, std::move(read));
  }
  std::unique_ptr<Cache> make_cache(const CacheShape& shape, int pages) override {
    return std::make_unique<PagedCache>(shape, pages);
  }

  void write(Buffer& buffer, std::span<const float> values) override {
    std::ranges::copy(values, read(buffer, values.size()).begin());
  }
  std::span<float> read(Buffer& buffer, size_t floats) override {
    assert(floats * sizeof(float) <= static_cast<CpuBuffer&>(buffer).memory.size());
    return {floats_of(&buffer), floats};
  }

  void embed(const Matrix& table, Token first_token, std::span<const Token> tokens, Buffer& out) override {
    const size_t width = table.shape.columns;
    for_rows(static_cast<int>(tokens.size()), [&](size_t row) {
      const std::span<float> values(floats_of(&out) + row * width, width);
      const int index = tokens[row] - first_token;
      if (index >= 0 && index < table.shape.rows) {
        static_cast<const PackedMatrix&>(table).decode_row(index, values);
      } else {
        std::ranges::fill(values, 0.0F);
      }
    });
  }

  void project(const Input& input, std::span<const Projection> projections) override {
    targets_.clear();
    for (const Projection& projection : projections) targets_.push_back(target_of(projection.weights, projection.out));
    matmul_.project(source_of(input), targets_);
  }

  void feed_forward(const Input& input, const FeedForward& weights, Buffer& out) override {
    matmul_.feed_forward(source_of(input), gated_of(weights, out));
  }

  void mix_experts(const Input& input, const Routing& routing, const FeedForward& experts, Buffer& out) override {
    experts_.mix(source_of(input), routing,
                 {floats_of(routing.norm), floats_of(routing.bias), floats_of(routing.scales)}, gated_of(experts, out));
  }

  void rotate(const Heads& heads, int rows, const Turns& turns) override {
    for_rows(rows, [&](size_t row) {
      float* head = floats_of(heads.values) + row * heads.count * heads.size;
      for (int index = 0; index < heads.count; ++index, head += heads.size) {
        if (heads.norm != nullptr) kernels_.normalize(head, floats_of(heads.norm), heads.epsilon, heads.size, head);
        kernels_.rotate(turns.pairing, head, floats_of(turns.values) + row * turns.size, turns.size);
      }
    });
  }

  void store(Cache& cache, std::span<const Run> runs, const Buffer& keys, const Buffer& values) override {
    attention_.store(static_cast<PagedCache&>(cache), runs, floats_of(&keys), floats_of(&values));
  }

  void attend(const Cache& cache, std::span<const Run> runs, const AttentionShape& shape, const Buffer& queries,
              Buffer& out) override {
    attention_.attend(static_cast<const PagedCache&>(cache), runs, shape, floats_of(&queries), floats_of(shape.sinks),
                      floats_of(&out));
  }

  void weigh(const Cache& cache, std::span<const Run> runs, const AttentionShape& shape, const Buffer& queries,
             Buffer& weights, Buffer& summaries) override {
    attention_.weigh(static_cast<const PagedCache&>(cache), runs, shape, floats_of(&queries), floats_of(&weights),
                     static_cast<CpuBuffer&>(summaries).memory.as<HeadSummary>());
  }

  void recur(Cache& cache, std::span<const Run> runs, const DeltaRule& rule, Buffer& out) override {
    recurrence_.run(static_cast<PagedCache&>(cache), runs,
                    {.inputs = floats_of(rule.inputs),
                     .gates = floats_of(rule.gates),
                     .strengths = floats_of(rule.strengths),
                     .decays = floats_of(rule.decays),
                     .taps = floats_of(rule.taps),
                     .rates = floats_of(rule.rates),
                     .decay_bias = floats_of(rule.decay_bias),
                     .norm = floats_of(rule.norm),
                     .epsilon = rule.epsilon,
                     .out = floats_of(&out)});
  }

  void copy_page(Cache& cache, int from, int to) override { static_cast<PagedCache&>(cache).copy_page(from, to); }

  void add(Buffer& sum, const Update& update, int rows, int width) override {
    for_rows(rows, [&](size_t row) {
      float* values = floats_of(update.values) + row * width;
      if (update.bias != nullptr) kernels_.add(values, floats_of(update.bias), width);
      if (update.norm != nullptr) kernels_.normalize(values, floats_of(update.norm), update.epsilon, width, values);
      kernels_.add_scaled(floats_of(&sum) + row * width, values, update.factor, width);
    });
  }

  void normalize(Buffer& values, const Norm& norm, int rows, int width) override {
    for_rows(rows, [&](size_t row) {
      float* first = floats_of(&values) + row * width;
      if (norm.centres) kernels_.centre(first, width);
      kernels_.normalize(first, floats_of(norm.weights), norm.epsilon, width, first);
      if (norm.bias != nullptr) kernels_.add(first, floats_of(norm.bias), width);
    });
  }

  void gate(const Gating& gating, Buffer& out, int rows, int width) override {
    for_rows(rows, [&](size_t row) {
      const float* gates = floats_of(gating.gates) + row * gating.gate_width;
      const float* values = floats_of(gating.values) + row * gating.value_width + gating.first_value;
      float* result = floats_of(&out) + row * width;
      if (gating.gate_width == width) return kernels_.gate(gating.activation, gates, values, width, result);
      float factor = 0;
      kernels_.gate(gating.activation, gates, nullptr, 1, &factor);
      kernels_.scale(values, factor, width, result);
    });
  }

  void copy(const Buffer& from, Buffer& to, size_t floats) override {
    std::copy_n(floats_of(&from), floats, floats_of(&to));
  }

  void scale(Buffer& values, size_t floats, float factor, float cap) override {
    if (factor == 1 && cap == 0) return;
    for_rows(static_cast<int>((floats + kScaledAtOnce - 1) / kScaledAtOnce), [&](size_t piece) {
      float* first = floats_of(&values) + piece * kScaledAtOnce;
      const int count = static_cast<int>(std::min(kScaledAtOnce, floats - piece * kScaledAtOnce));
      kernels_.scale(first, factor, count, first);
      if (cap != 0) kernels_.soft_cap(first, cap, count);
    });
  }

  void keep_rows(Buffer& buffer, std::span<const int> rows, int width) override {
    float* values = floats_of(&buffer);
    for (size_t to = 0; to < rows.size(); ++to) {
      const size_t from = rows[to];
      if (from != to) std::copy_n(values + from * width, width, values + to * width);
    }
  }

 private:
  template <class Work>
  void for_rows(int rows, const Work& work) {
    pool_.run(rows, kRowGrain, [&](int begin, int end, int /*thread*/) {
      for (int row = begin; row < end; ++row) work(row);
    });
  }

  const Kernels& kernels_;
  PageArena weights_;
  ThreadPool pool_;
  Matmul matmul_;
  ExpertMixer experts_;
  Attention attention_;
  Recurrence recurrence_;
  std::vector<Matmul::Target> targets_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const Isa& isa, int threads, size_t weight_bytes) {
  return std::make_unique<CpuBackend>(*isa.kernels, threads, weight_bytes);
}

size_t scratch_bytes(const Workload& workload, int threads) {
  size_t bytes =
      Matmul::scratch_bytes(threads, workload.rows, workload.width, workload.channels, workload.float_weights) +
      Attention::scratch_bytes(threads, workload.head_size) + threads * Recurrence::scratch_bytes(workload.recurrent);
  if (workload.experts > 0) {
    bytes += ExpertMixer::scratch_bytes(workload.rows, workload.experts, workload.used_experts, workload.width,
                                        workload.channels, workload.float_weights);
  }
  return bytes;
}

size_t matrix_bytes(const MatrixShape& shape) { return PackedMatrix::bytes(shape); }

size_t streaming_bytes(const MatrixShape& shape, int threads) { return threads * PackedMatrix::streaming_bytes(shape); }

}  // namespace caravan::cpu
