// Feed-forwards alone. As in a model, no matrix is used twice in a row, so every one comes from memory.

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "base/stopwatch.h"
#include "cpu/cpu_backend.h"
#include "measure.h"
#include "support/random_weights.h"

namespace caravan::bench {
namespace {

struct Shape {
  WeightType type;
  int width;
  int channels;
};

constexpr std::pair<const char*, Shape> kExperts[] = {{"Qwen3-30B-A3B", {WeightType::q4_k, 2048, 768}},
                                                      {"Granite-3.1-3B-A800M", {WeightType::q4_0, 1536, 512}},
                                                      {"gpt-oss-20b", {WeightType::mxfp4, 2880, 2880}}};
constexpr int kExpertRows[] = {1, 2, 4, 8, 32};
constexpr int kDenseRows[] = {1, 4, 16, 256};
// Far more than any cache holds.
constexpr size_t kPoolBytes = size_t{1} << 30;
constexpr int kPasses = 5;
constexpr double kPassSeconds = 0.03;

struct FeedForward {
  std::unique_ptr<Matrix> gate;
  std::unique_ptr<Matrix> up;
  std::unique_ptr<Matrix> down;
};

void print_head(const char* title, std::span<const int> row_counts) {
  fmt::print("| {} |", title);
  for (const int rows : row_counts) fmt::print(" {} row{} |", rows, rows == 1 ? "" : "s");
  fmt::print("\n|---|");
  for (size_t column = 0; column < row_counts.size(); ++column) fmt::print("---|");
  fmt::print("\n");
}

void print_cells(const Shape& shape, std::span<const int> row_counts, int threads) {
  const std::unique_ptr<Backend> backend = cpu::make_backend(cpu::choose_isa(), threads, kPoolBytes);
  std::mt19937 random(1);
  const size_t values = static_cast<size_t>(shape.width) * shape.channels;
  const std::vector<std::byte> blocks = testing::random_blocks(random, shape.type, values);
  const auto matrix = [&](int rows, int columns) {
    return backend->make_matrix(
        {shape.type, rows, columns}, [&](int /*member*/, int first_row, std::span<std::byte> out) {
          std::copy_n(&blocks[first_row * row_bytes(shape.type, columns)], out.size(), out.begin());
        });
  };
  std::vector<FeedForward> pool(kPoolBytes / (3 * blocks.size()));
  for (FeedForward& each : pool) {
    each = {matrix(shape.channels, shape.width), matrix(shape.channels, shape.width),
            matrix(shape.width, shape.channels)};
  }
  std::ranges::shuffle(pool, random);

  const Limits before = measure_limits(threads);
  std::vector<double> rates;  // matrices per second
  size_t next = 0;
  for (const int rows : row_counts) {
    const size_t floats = static_cast<size_t>(rows) * shape.width;
    const auto input = backend->make_buffer(floats);
    const auto output = backend->make_buffer(floats);
    backend->write(*input, testing::random_floats(random, floats));
    std::vector<double> matrices_per_second;
    for (int pass = 0; pass < kPasses; ++pass) {
      const Stopwatch clock;
      int matrices = 0;
      for (; clock.seconds() < kPassSeconds; matrices += 3) {
        const FeedForward& each = pool[next++ % pool.size()];
        backend->feed_forward({input.get(), rows}, {{each.gate.get()}, {each.up.get()}, each.down.get()}, *output);
      }
      matrices_per_second.push_back(matrices / clock.seconds());
    }
    std::ranges::sort(matrices_per_second);
    rates.push_back(matrices_per_second[kPasses / 2]);
  }

  // A busy neighbour only ever lowers a reading, so the higher one is nearer the limit.
  const Limits after = measure_limits(threads);
  const double bandwidth = std::max(before.bytes_per_second, after.bytes_per_second);
  const double byte_peak = std::max(before.products_per_second, after.products_per_second);
  const double peak = is_quantized(shape.type) ? byte_peak : byte_peak / sizeof(float);
  for (size_t index = 0; index < rates.size(); ++index) {
    const double bytes = rates[index] * static_cast<double>(blocks.size());
    const double products = rates[index] * static_cast<double>(values * row_counts[index]);
    fmt::print(" {:.0f} ({:.0f}%) |", products / 1e9, 100 * std::max(bytes / bandwidth, products / peak));
  }
  fmt::print("\n");
}

}  // namespace

void print_matrix_tables(int threads) {
  fmt::print("G multiply-adds per second (share of the nearer limit)\n\n");
  print_head("2048 × 8192", kDenseRows);
  for (const TypeInfo& info : kWeightTypes) {
    fmt::print("| {} |", info.name);
    print_cells({info.type, 2048, 8192}, kDenseRows, threads);
  }
  fmt::print("\n");
  print_head("One expert at a time", kExpertRows);
  for (const auto& [model, shape] : kExperts) {
    fmt::print("| {}, {}, {} × {} |", model, type_info(shape.type).name, shape.width, shape.channels);
    print_cells(shape, kExpertRows, threads);
  }
}

}  // namespace caravan::bench
