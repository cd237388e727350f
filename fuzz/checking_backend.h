#pragma once

#include <vector>

#include "compute/backend.h"
#include "harness.h"

namespace caravan::fuzz {

// Computes nothing, and checks what a real back end takes on trust: that rows fit their buffers, and pages their cache.
class CheckingBackend final : public Backend {
 public:
  std::unique_ptr<Buffer> make_buffer(size_t floats) override {
    if (floats > kMostFloats) fail("there is no memory for a buffer");
    return std::make_unique<Floats>(floats);
  }
  std::unique_ptr<Matrix> make_matrix(const MatrixShape& shape, const RowReader& read) override {
    require(shape.rows >= 0 && shape.columns >= 0 && shape.members >= 0, "a matrix has a possible shape");
    require(shape.columns % type_info(shape.type).block_values == 0, "a row is whole blocks");
    std::vector<std::byte> row(row_bytes(shape.type, shape.columns));
    if (shape.rows > 0 && shape.members > 0) read(shape.members - 1, shape.rows - 1, row);
    return std::make_unique<Matrix>(shape);
  }
  std::unique_ptr<Matrix> make_streamed_matrix(const MatrixShape& shape, RowReader read) override {
    return make_matrix(shape, read);
  }
  std::unique_ptr<Cache> make_cache(const CacheShape& shape, int pages) override {
    require(pages >= 0 && page_bytes(shape) <= SIZE_MAX / (pages + size_t{1}), "a cache has a possible size");
    return std::make_unique<Pages>(shape, pages);
  }

  void write(Buffer& buffer, std::span<const float> values) override { fit(&buffer, values.size()); }
  std::span<float> read(Buffer& buffer, size_t floats) override {
    fit(&buffer, floats);
    latest_read_.assign(floats, 0);
    return latest_read_;
  }

  void embed(const Matrix& table, Token /*first_token*/, std::span<const Token> tokens, Buffer& out) override {
    fit(&out, tokens.size(), table.shape.columns);
  }
  void project(const Input& input, std::span<const Projection> projections) override {
    for (const auto& [weights, out] : projections) multiply(input, *weights.matrix, *weights.matrix, *out);
  }
  void feed_forward(const Input& input, const FeedForward& weights, Buffer& out) override {
    multiply(input, *weights.gate.matrix, *weights.down, out);
  }
  void mix_experts(const Input& input, const Routing& routing, const FeedForward& experts, Buffer& out) override {
    require(routing.used >= 1 && routing.used <= routing.router->shape.rows, "the router has the experts to choose");
    feed_forward(input, experts, out);
  }
  void rotate(const Heads& heads, int rows, const Turns& turns) override {
    require(turns.size <= heads.size, "RoPE stays within a head");
    fit(heads.values, rows, heads.count * heads.size);
    fit(turns.values, rows, turns.size);
  }
  void store(Cache& cache, std::span<const Run> runs, const Buffer& keys, const Buffer& values) override {
    const auto& pages = static_cast<const Pages&>(cache);
    for (const Run& run : runs) {
      pages.check(run, run.first_position, false);
      for (const Buffer* rows : {&keys, &values})
        fit(rows, run.first_row + run.rows, pages.shape.kv_heads * pages.shape.head_size);
    }
  }
  void attend(const Cache& cache, std::span<const Run> runs, const AttentionShape& shape, const Buffer& queries,
              Buffer& out) override {
    const auto& pages = static_cast<const Pages&>(cache);
    require(shape.heads + shape.group_offset <= pages.shape.kv_heads * shape.group || shape.heads == 0,
            "the cache has each query's head");
    for (const Run& run : runs) {
      pages.check(run, shape.first_seen(run.first_position), false);
      if (&queries != &out) fit(&out, run.first_row + run.rows, shape.heads * pages.shape.head_size);
    }
  }
  void weigh(const Cache& cache, std::span<const Run> runs, const AttentionShape& shape, const Buffer& /*queries*/,
             Buffer& weights, Buffer& /*summaries*/) override {
    attend(cache, runs, shape, weights, weights);
  }
  void recur(Cache& cache, std::span<const Run> runs, const DeltaRule& /*rule*/, Buffer& /*out*/) override {
    for (const Run& run : runs) static_cast<const Pages&>(cache).check(run, std::max(run.first_position - 1, 0), true);
  }
  void copy_page(Cache& cache, int from, int to) override {
    for (const int page : {from, to}) static_cast<const Pages&>(cache).check(page);
  }
  void add(Buffer& sum, const Update& update, int rows, int width) override {
    for (const Buffer* each : {&sum, update.values}) fit(each, rows, width);
  }
  void normalize(Buffer& values, const Norm& /*norm*/, int rows, int width) override { fit(&values, rows, width); }
  void gate(const Gating& gating, Buffer& out, int rows, int width) override {
    fit(gating.gates, rows, gating.gate_width);
    fit(gating.values, rows, gating.value_width);
    fit(&out, rows, width);
  }
  void copy(const Buffer& from, Buffer& to, size_t floats) override {
    fit(&from, floats);
    fit(&to, floats);
  }
  void scale(Buffer& values, size_t floats, float /*factor*/, float /*cap*/) override { fit(&values, floats); }
  void keep_rows(Buffer& buffer, std::span<const int> rows, int width) override {
    for (const int row : rows) fit(&buffer, row + int64_t{1}, width);
  }

 private:
  static constexpr size_t kMostFloats = size_t{1} << 20;

  struct Floats final : Buffer {
    explicit Floats(size_t count) : size(count) {}
    size_t size;
  };

  struct Pages final : Cache {
    Pages(const CacheShape& cache_shape, int pages) : shape(cache_shape), count(pages) {}

    void check(int page) const { require(page >= 0 && page < count, "a page is in the cache"); }
    void check(const Run& run, int first_seen, bool is_recurrent) const {
      require(shape.is_recurrent() == is_recurrent, "a cache is of its layer's kind");
      if (run.rows == 0) return;
      const int step = is_recurrent ? kChunkTokens : kPageTokens;
      const int64_t last = (int64_t{run.first_position} + run.rows - 1) / step;
      require(run.first_position >= 0 && last < std::ssize(run.pages), "a page table reaches its run's end");
      for (int index = first_seen / step; index <= last; ++index) check(run.pages[index]);
    }

    CacheShape shape;
    int count;
  };

  static void fit(const Buffer* buffer, uint64_t rows, uint64_t width = 1) {
    require(width == 0 || rows <= static_cast<const Floats*>(buffer)->size / width, "rows fit their buffer");
  }
  static void multiply(const Input& input, const Matrix& first, const Matrix& last, const Buffer& out) {
    fit(input.values, input.rows, first.shape.columns);
    fit(&out, input.rows, last.shape.rows);
  }

  std::vector<float> latest_read_;
};

}  // namespace caravan::fuzz
