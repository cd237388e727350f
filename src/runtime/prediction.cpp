#include "runtime/prediction.h"

#include <cmath>
#include <map>
#include <numeric>
#include <tuple>
#include <vector>

#include "base/stopwatch.h"
#include "model/tensors.h"
#include "runtime/devices.h"
#include "runtime/footprint.h"
#include "runtime/timing.h"

namespace caravan {
namespace {

constexpr uint64_t kLeastSampleBytes = uint64_t{256} << 20;
constexpr uint64_t kMostSampleBytes = uint64_t{1} << 30;
constexpr int kPrefillTokens = 128;
// Of a matrix, for each thread: the least that keeps it busy, and the most that is worth a prefill's time.
constexpr int kLeastRows = 32;
constexpr int kMostPrefillRows = 512;
// Attention costs the same for each position from well before this depth.
constexpr int kMostDepth = 8192;
// In every type, bytes of this value make numbers that are neither huge nor subnormal.
constexpr std::byte kFiller{0x3C};

// Several times the processor's caches, unless the real thing is smaller. Half the budget is left for the rest.
uint64_t sample_bytes(uint64_t real_bytes, uint64_t budget_bytes) {
  return std::min(
      {std::clamp(4 * last_level_cache_bytes(), kLeastSampleBytes, kMostSampleBytes), real_bytes, budget_bytes / 2});
}

std::unique_ptr<Buffer> made_up_values(Backend& backend, size_t count) {
  std::unique_ptr<Buffer> buffer = backend.make_buffer(count);
  std::vector<float> values(count);
  for (size_t index = 0; index < count; ++index) values[index] = static_cast<float>(index % 31) / 32 - 0.5F;
  backend.write(*buffer, values);
  return buffer;
}

std::unique_ptr<Matrix> made_up_matrix(Backend& backend, const MatrixShape& shape) {
  return backend.make_matrix(shape, [](int, int, std::span<std::byte> out) { std::ranges::fill(out, kFiller); });
}

void multiply(Backend& backend, const Matrix& matrix, const Buffer& input, int tokens, Buffer& out) {
  const Projection projection[] = {{{&matrix}, &out}};
  backend.project({&input, tokens}, projection);
}

// All the matrices of one type and shape.
struct Kind {
  MatrixShape shape;
  double decode_bytes = 0;   // what one token reads of them
  double prefill_bytes = 0;  // the same for a prompt's token, which needs no logits

  double bytes_of(int rows) const { return static_cast<double>(rows * row_bytes(shape.type, shape.columns)); }
};

std::vector<Kind> kinds_of(const ModelSpec& spec, const TensorTable& tensors) {
  std::map<std::tuple<WeightType, int, int>, Kind> by_shape;
  for (const TensorSpec& tensor : tensor_specs(spec)) {
    if (!tensor.is_matrix() || is_looked_up(spec, tensor)) continue;
    const TensorInfo& info = tensors.at(tensor.name);
    const MatrixShape shape{info.type, static_cast<int>(length_of(spec, tensor.layer, tensor.rows)),
                            static_cast<int>(info.columns())};
    Kind& kind = by_shape.try_emplace({shape.type, shape.rows, shape.columns}, Kind{shape}).first->second;
    const auto bytes = static_cast<double>(bytes_per_token(spec, tensor, info.type));
    kind.decode_bytes += bytes;
    if (tensor.layer >= 0 && spec.layers[tensor.layer].has_cache()) kind.prefill_bytes += bytes;
  }
  std::vector<Kind> kinds;
  kinds.reserve(by_shape.size());
  for (const auto& [shape, kind] : by_shape) kinds.push_back(kind);
  return kinds;
}

double decode_bytes(std::span<const Kind> kinds) {
  return std::accumulate(kinds.begin(), kinds.end(), 0.0,
                         [](double sum, auto& kind) { return sum + kind.decode_bytes; });
}

// Each kind has its share of the sample, so the sample's bytes per second are the model's.
class DecodeSample {
 public:
  DecodeSample(std::span<const Kind> kinds, const cpu::Isa& isa, int threads, uint64_t budget_bytes) {
    const double whole = decode_bytes(kinds);
    const uint64_t sample = sample_bytes(static_cast<uint64_t>(whole), budget_bytes);
    backend_ = open_backend(isa, threads, sample + sample / 8);
    int longest = 0;
    for (const Kind& kind : kinds) {
      const double rows = static_cast<double>(sample) * kind.decode_bytes / whole / kind.bytes_of(1);
      const int count = std::max(1, static_cast<int>(std::ceil(rows / kind.shape.rows)));
      MatrixShape shape = kind.shape;
      shape.rows = std::min(shape.rows, std::max(1, static_cast<int>(rows / count / kLeastRows)) * kLeastRows);
      for (int index = 0; index < count; ++index) matrices_.push_back(made_up_matrix(*backend_, shape));
      bytes_ += count * kind.bytes_of(shape.rows);
      longest = std::max({longest, shape.rows, shape.columns});
    }
    input_ = made_up_values(*backend_, longest);
    out_ = made_up_values(*backend_, longest);
  }

  double bandwidth() const {
    return bytes_ / seconds_of([&] {
             for (const auto& matrix : matrices_) multiply(*backend_, *matrix, *input_, 1, *out_);
           });
  }

  // For one kind. A single product is seldom interrupted, so other programs lower only the sustained rate.
  Speed product_by_product() const {
    size_t count = 0;
    const Stopwatch all;
    const double seconds =
        seconds_of([&] { multiply(*backend_, *matrices_[count++ % matrices_.size()], *input_, 1, *out_); });
    const double bytes = bytes_ / static_cast<double>(matrices_.size());
    return {.bytes_per_second = bytes / seconds,
            .sustained_share = seconds * static_cast<double>(count) / all.seconds()};
  }

 private:
  std::unique_ptr<Backend> backend_;
  std::vector<std::unique_ptr<Matrix>> matrices_;
  std::unique_ptr<Buffer> input_;
  std::unique_ptr<Buffer> out_;
  double bytes_ = 0;
};

double prefill_seconds_per_token(std::span<const Kind> kinds, const cpu::Isa& isa, const Plan& plan, double patience) {
  const int tokens = std::min(kPrefillTokens, plan.capacity.batch_rows);
  double seconds = 0;
  for (const Kind& kind : kinds) {
    if (kind.prefill_bytes == 0) continue;
    MatrixShape shape = kind.shape;
    const auto affordable = static_cast<int64_t>(static_cast<double>(plan.budget_bytes) / 4 / kind.bytes_of(1));
    shape.rows = static_cast<int>(std::min<int64_t>({shape.rows, kMostPrefillRows * plan.threads, affordable + 1}));
    const std::unique_ptr<Backend> backend = open_backend(isa, plan.threads);
    const std::unique_ptr<Matrix> matrix = made_up_matrix(*backend, shape);
    const std::unique_ptr<Buffer> input = made_up_values(*backend, static_cast<size_t>(tokens) * shape.columns);
    const std::unique_ptr<Buffer> out = made_up_values(*backend, static_cast<size_t>(tokens) * shape.rows);
    const double once = seconds_of([&] { multiply(*backend, *matrix, *input, tokens, *out); },
                                   patience / static_cast<double>(kinds.size()));
    seconds += once / tokens * kind.prefill_bytes / kind.bytes_of(shape.rows);
  }
  return seconds;
}

// For one token, one layer and one position that it sees.
struct AttentionSeconds {
  double decode = 0;
  double prefill = 0;
};

AttentionSeconds measure_attention(const LayerSpec& layer, const cpu::Isa& isa, const Plan& plan) {
  const CacheShape shape{plan.kv, layer.kv_heads, layer.head_size};
  const int pages =
      static_cast<int>(std::max<uint64_t>(1, sample_bytes(plan.bytes.cache, plan.budget_bytes) / page_bytes(shape)));
  std::vector<int32_t> numbers(pages);
  std::iota(numbers.begin(), numbers.end(), 0);

  const std::unique_ptr<Backend> backend = open_backend(isa, plan.threads);
  const std::unique_ptr<Cache> cache = backend->make_cache(shape, pages);
  const size_t floats = static_cast<size_t>(kPageTokens) * layer.heads * layer.head_size;
  const std::unique_ptr<Buffer> input = made_up_values(*backend, floats);
  const std::unique_ptr<Buffer> out = made_up_values(*backend, floats);
  const Run first_page[] = {{0, kPageTokens, 0, numbers}};
  backend->store(*cache, first_page, *input, *input);
  for (int page = 1; page < pages; ++page) backend->copy_page(*cache, 0, page);

  const auto attend = [&](int first, int depth, int tokens) {
    const Run runs[] = {{0, tokens, depth - tokens, std::span(numbers).subspan(first)}};
    backend->attend(*cache, runs, {layer.heads, layer.group(), 0, 0, layer.attention_scale}, *input, *out);
  };
  // The pages stand for those of several layers, so that each call finds its own in memory and not in the caches.
  const int stretch = std::min(pages, pages_for(std::min(plan.capacity.context, kMostDepth)));
  const int calls = pages / stretch;
  const double decode = seconds_of([&] {
    for (int call = 0; call < calls; ++call) attend(call * stretch, stretch * kPageTokens, 1);
  });
  const int depth = std::min(pages * kPageTokens, kPredictedPromptTokens);
  const double prefill = seconds_of([&] { attend(0, depth, kPageTokens); }, kSecondsPerMeasure / 4);
  return {decode / (calls * stretch * kPageTokens), prefill / (kPageTokens * (depth - kPageTokens / 2.0))};
}

// Summed over the layers.
double positions_seen(const ModelSpec& spec, int depth) {
  double positions = 0;
  for (const LayerSpec& layer : spec.layers) {
    if (!layer.is_recurrent()) positions += layer.window == 0 ? depth : std::min(depth, layer.window);
  }
  return positions;
}

}  // namespace

Prediction predict(const ModelSpec& spec, const Plan& plan, const cpu::Isa& isa) {
  const std::vector<Kind> kinds = kinds_of(spec, plan.tensors);
  const double bandwidth = DecodeSample(kinds, isa, plan.threads, plan.budget_bytes).bandwidth();
  const double weights = decode_bytes(kinds) / bandwidth;
  const double prefill = prefill_seconds_per_token(kinds, isa, plan, kSecondsPerMeasure / 2);
  const AttentionSeconds attention = measure_attention(spec.layers.back(), isa, plan);
  return {.prefill = 1 / (prefill + attention.prefill * positions_seen(spec, kPredictedPromptTokens / 2)),
          .decode = 1 / weights,
          .decode_full = 1 / (weights + attention.decode * positions_seen(spec, plan.capacity.context)),
          .bytes_per_second = bandwidth};
}

Speed measure_speed(WeightType type, uint64_t model_bytes, const cpu::Isa& isa, int threads, uint64_t budget_bytes) {
  constexpr int kWidth = 4096;
  const auto bytes = static_cast<double>(model_bytes);
  const Kind kinds[] = {{{type, kWidth, kWidth}, bytes, bytes}};
  const Plan plan{.threads = threads, .capacity = {.batch_rows = kPrefillTokens}, .budget_bytes = budget_bytes};
  const double products = bytes / kinds[0].bytes_of(1) * kWidth;
  // Twice, some time apart: one member's slow moment would otherwise set the whole cluster's figure.
  const auto prefill = [&] { return prefill_seconds_per_token(kinds, isa, plan, kSecondsPerMeasure / 4); };
  const double before = prefill();
  Speed speed = DecodeSample(kinds, isa, threads, budget_bytes).product_by_product();
  speed.products_per_second = products / std::min(before, prefill());
  return speed;
}

double measure_bandwidth(const cpu::Isa& isa, int threads, uint64_t budget_bytes) {
  const Kind large[] = {{{WeightType::q8_0, 8192, 4096}, static_cast<double>(kMostSampleBytes)}};
  return DecodeSample(large, isa, threads, budget_bytes).bandwidth();
}

}  // namespace caravan
