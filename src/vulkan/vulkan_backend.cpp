#include "vulkan/vulkan_backend.h"

#include <algorithm>
#include <numeric>

#include "vulkan/attention.h"
#include "vulkan/products.h"
#include "vulkan/recurrence.h"

namespace caravan::vulkan {
namespace {

// These follow the shaders.
constexpr uint32_t kThreads = 256;
constexpr uint64_t kSweptAtOnce = uint64_t{kThreads} * 8 * 16;

const GpuCache& on_gpu(const Cache& cache) { return static_cast<const GpuCache&>(cache); }

View rows_of(const Buffer* buffer, uint64_t rows, uint64_t width) { return view_of(buffer).floats(rows * width); }

class VulkanBackend final : public GpuBackend {
 public:
  VulkanBackend(const Gpu& gpu, const BackendOptions& options)
      : threads_(std::max(options.threads, 1)),
        device_(gpu),
        allocator_(device_),
        pipelines_(device_, options.pipeline_cache),
        recorder_(allocator_, pipelines_, options.workload.read_floats * sizeof(float)),
        products_(recorder_, options.workload),
        attention_(recorder_, options.workload),
        recurrence_(recorder_, options.workload),
        window_(allocator_) {}

  std::unique_ptr<Buffer> make_buffer(size_t floats) override {
    auto buffer = std::make_unique<GpuBuffer>(allocator_, floats);
    recorder_.clear(buffer->memory.view());
    return buffer;
  }
  std::unique_ptr<Matrix> make_matrix(const MatrixShape& shape, const RowReader& read) override {
    return std::make_unique<GpuMatrix>(recorder_, shape, read, threads_);
  }
  std::unique_ptr<Matrix> make_streamed_matrix(const MatrixShape& shape, RowReader read) override {
    return std::make_unique<GpuMatrix>(recorder_, shape, std::move(read), threads_, window_);
  }
  std::unique_ptr<Cache> make_cache(const CacheShape& shape, int pages) override {
    return std::make_unique<GpuCache>(allocator_, shape, pages);
  }

  void write(Buffer& buffer, std::span<const float> values) override {
    const std::span<const std::byte> bytes = std::as_bytes(values);
    for (size_t start = 0; start < bytes.size(); start += recorder_.upload_bytes) {
      const size_t count = std::min<size_t>(recorder_.upload_bytes, bytes.size() - start);
      std::ranges::copy(bytes.subspan(start, count), recorder_.upload(view_of(&buffer).part(start, count)).begin());
    }
  }
  std::span<float> read(Buffer& buffer, size_t floats) override {
    return {reinterpret_cast<float*>(recorder_.download(view_of(&buffer).floats(floats)).data()), floats};
  }

  void embed(const Matrix& table, Token first_token, std::span<const Token> tokens, Buffer& out) override {
    products_.embed(static_cast<const GpuMatrix&>(table), first_token, tokens, view_of(&out));
  }
  void project(const Input& input, std::span<const Projection> projections) override {
    products_.project(input, projections);
  }
  void feed_forward(const Input& input, const FeedForward& weights, Buffer& out) override {
    products_.feed_forward(input, weights, view_of(&out));
  }
  void mix_experts(const Input& input, const Routing& routing, const FeedForward& experts, Buffer& out) override {
    products_.mix_experts(input, routing, experts, view_of(&out));
  }

  void rotate(const Heads& heads, int rows, const Turns& turns) override {
    const struct {
      int32_t heads, size, turned, pairs_halves, has_norm;
      float epsilon;
    } constants{heads.count,           heads.size,   turns.size, turns.pairing == Pairing::halves,
                heads.norm != nullptr, heads.epsilon};
    recorder_.dispatch({Shader::rotate}, {{static_cast<uint32_t>(heads.count), static_cast<uint32_t>(rows), 1}},
                       constants, {written(view_of(heads.values)), {view_of(heads.norm)}, {view_of(turns.values)}});
  }

  void store(Cache& cache, std::span<const Run> runs, const Buffer& keys, const Buffer& values) override {
    attention_.store(on_gpu(cache), runs, view_of(&keys), view_of(&values));
  }
  void attend(const Cache& cache, std::span<const Run> runs, const AttentionShape& shape, const Buffer& queries,
              Buffer& out) override {
    attention_.attend(on_gpu(cache), runs, shape, view_of(&queries), view_of(&out));
  }
  void weigh(const Cache& cache, std::span<const Run> runs, const AttentionShape& shape, const Buffer& queries,
             Buffer& weights, Buffer& summaries) override {
    attention_.weigh(on_gpu(cache), runs, shape, view_of(&queries), view_of(&weights), view_of(&summaries));
  }
  void recur(Cache& cache, std::span<const Run> runs, const DeltaRule& rule, Buffer& out) override {
    recurrence_.run(on_gpu(cache), runs, rule, view_of(&out));
  }
  void copy_page(Cache& cache, int from, int to) override { attention_.copy_page(on_gpu(cache), from, to); }

  void add(Buffer& sum, const Update& update, int rows, int width) override {
    const struct {
      int32_t width, has_bias, has_norm;
      float epsilon, factor;
    } constants{width, update.bias != nullptr, update.norm != nullptr, update.epsilon, update.factor};
    recorder_.dispatch({Shader::add}, {{parts_of(width, kThreads), static_cast<uint32_t>(rows), 1}}, constants,
                       {written(rows_of(&sum, rows, width)),
                        {rows_of(update.values, rows, width)},
                        {view_of(update.bias)},
                        {view_of(update.norm)}});
  }

  void normalize(Buffer& values, const Norm& norm, int rows, int width) override {
    if (width == 0) return;
    const struct {
      int32_t width, has_weights, has_bias, centres;
      float epsilon;
    } constants{width, norm.weights != nullptr, norm.bias != nullptr, norm.centres, norm.epsilon};
    recorder_.dispatch({Shader::normalize}, {{static_cast<uint32_t>(rows), 1, 1}}, constants,
                       {written(rows_of(&values, rows, width)), {view_of(norm.weights)}, {view_of(norm.bias)}});
  }

  void gate(const Gating& gating, Buffer& out, int rows, int width) override {
    const bool replaces_gates = gating.gates == &out;
    const bool replaces_values = gating.values == &out;
    const struct {
      Activation activation;
      int32_t width, gate_width, value_width, first_value, replaces_gates, replaces_values;
    } constants{gating.activation,  width,          gating.gate_width, gating.value_width,
                gating.first_value, replaces_gates, replaces_values};
    recorder_.dispatch({Shader::gate}, {{parts_of(width, kThreads), static_cast<uint32_t>(rows), 1}}, constants,
                       {{replaces_gates ? View() : rows_of(gating.gates, rows, gating.gate_width)},
                        {replaces_values ? View() : rows_of(gating.values, rows, gating.value_width)},
                        written(rows_of(&out, rows, width))});
  }

  void copy(const Buffer& from, Buffer& to, size_t floats) override {
    recorder_.copy(view_of(&from).floats(floats), view_of(&to).floats(floats));
  }

  void scale(Buffer& values, size_t floats, float factor, float cap) override {
    if (factor == 1 && cap == 0) return;
    for_bindings(view_of(&values).floats(floats), [&](const View& part) {
      const struct {
        uint32_t count;
        float factor, cap;
      } constants{static_cast<uint32_t>(part.bytes / sizeof(float)), factor, cap};
      recorder_.dispatch({Shader::scale}, {{parts_of(constants.count, kThreads), 1, 1}}, constants, {written(part)});
    });
  }

  void keep_rows(Buffer& buffer, std::span<const int> rows, int width) override {
    // Ascending rows that end at their own place are all in place.
    if (rows.empty() || rows.back() + 1 == std::ssize(rows)) return;
    recorder_.dispatch(
        {Shader::keep_rows}, {{parts_of(width, kThreads), 1, 1}}, std::array{static_cast<int32_t>(rows.size()), width},
        {{recorder_.table(rows)}, written(view_of(&buffer).floats((rows.back() + uint64_t{1}) * width))});
  }

  Counters counters() const override {
    Counters counters = recorder_.counters;
    counters.allocations = allocator_.allocations();
    return counters;
  }

  void sweep(const Buffer& buffer) override {
    for_bindings(view_of(&buffer), [&](const View& part) {
      const auto quads = static_cast<uint32_t>(part.bytes / 16);
      recorder_.dispatch({Shader::sweep}, {{parts_of(uint64_t{quads} * 16, kSweptAtOnce), 1, 1}}, quads,
                         {{part}, written(window_.reserve(16))});
    });
  }

 private:
  void for_bindings(const View& whole, const auto& use) {
    const uint64_t step = recorder_.limits.binding_bytes / kBindingAlignment * kBindingAlignment;
    for (uint64_t start = 0; start < whole.bytes; start += step)
      use(whole.part(start, std::min(step, whole.bytes - start)));
  }

  const int threads_;
  Device device_;
  Allocator allocator_;
  Pipelines pipelines_;
  Recorder recorder_;
  Products products_;
  Attention attention_;
  Recurrence recurrence_;
  Scratch window_;  // for streamed weights
};

}  // namespace

std::unique_ptr<GpuBackend> make_backend(const Gpu& gpu, const BackendOptions& options) {
  return std::make_unique<VulkanBackend>(gpu, options);
}

size_t matrix_bytes(const MatrixShape& shape) { return GpuMatrix::bytes(shape); }

size_t cache_bytes(const CacheShape& shape, int pages) {
  return GpuCache::head_page_bytes(shape) * shape.kv_heads * pages;
}

size_t scratch_bytes(const Workload& workload) {
  const auto products = Products::scratch_bytes(workload);
  const auto [mixed, factors] = Recurrence::scratch_bytes(workload.recurrent, workload.rows);
  return std::accumulate(products.begin(), products.end(),
                         Attention::scratch_bytes(workload) + mixed + factors + kTableBytes);
}

size_t staging_bytes(const Workload& workload) {
  return kUploadBytes + 2 * kTableBytes + workload.read_floats * sizeof(float);
}

bool allows(const GpuLimits& limits, const Workload& workload) {
  const uint64_t rows = uint64_t{sizeof(float)} * workload.rows * std::max(workload.width, workload.widest_rows);
  const uint64_t weights = uint64_t{sizeof(float)} * workload.heads * pages_for(workload.context) * kPageTokens;
  const uint64_t bound = std::max({rows, weights, std::ranges::max(Products::scratch_bytes(workload)),
                                   Attention::least_scratch_bytes(workload),
                                   std::ranges::max(Recurrence::scratch_bytes(workload.recurrent, workload.rows))});
  return bound <= limits.binding_bytes && workload.read_floats * sizeof(float) <= limits.buffer_bytes;
}

bool allows(const GpuLimits& limits, const CacheShape& shape, int pages) {
  return GpuCache::head_page_bytes(shape) * pages <= limits.binding_bytes;
}

}  // namespace caravan::vulkan
