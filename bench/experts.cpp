// Expert models multiply many small matrices, each by a few rows, and never the same one twice in a row.

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "base/stopwatch.h"
#include "cpu/cpu_backend.h"
#include "measure.h"
#include "support/random_weights.h"

namespace caravan::bench {
namespace {

struct ExpertShape {
  const char* model;
  WeightType type;
  int width;
  int channels;
};

constexpr ExpertShape kShapes[] = {{"Qwen3-30B-A3B", WeightType::q4_k, 2048, 768},
                                   {"Granite-3.1-3B-A800M", WeightType::q4_0, 1536, 512},
                                   {"gpt-oss-20b", WeightType::mxfp4, 2880, 2880}};
constexpr int kRows[] = {1, 2, 4, 8, 32};
// Far more than any cache holds.
constexpr size_t kPoolBytes = size_t{1} << 30;
constexpr int kPasses = 5;

struct Expert {
  std::unique_ptr<Matrix> gate;
  std::unique_ptr<Matrix> up;
  std::unique_ptr<Matrix> down;
};

void print_shape(Backend& backend, const ExpertShape& shape) {
  std::mt19937 random(1);
  const size_t values = static_cast<size_t>(shape.width) * shape.channels;
  const std::vector<std::byte> blocks = testing::random_blocks(random, shape.type, values);
  const auto matrix = [&](int rows, int columns) {
    return backend.make_matrix({shape.type, rows, columns}, [&](int first_row, std::span<std::byte> out) {
      std::copy_n(&blocks[first_row * row_bytes(shape.type, columns)], out.size(), out.begin());
    });
  };
  std::vector<Expert> experts(kPoolBytes / (3 * blocks.size()));
  for (Expert& expert : experts) {
    expert = {matrix(shape.channels, shape.width), matrix(shape.channels, shape.width),
              matrix(shape.width, shape.channels)};
  }

  fmt::print("| {}, {}, {} × {} |", shape.model, type_info(shape.type).name, shape.width, shape.channels);
  for (const int rows : kRows) {
    const size_t floats = static_cast<size_t>(rows) * shape.width;
    const auto input = backend.make_buffer(floats);
    const auto output = backend.make_buffer(floats);
    backend.write(*input, testing::random_floats(random, floats));
    std::vector<double> seconds;
    for (int pass = 0; pass < kPasses; ++pass) {
      std::ranges::shuffle(experts, random);
      const Stopwatch clock;
      for (const Expert& expert : experts) {
        backend.feed_forward({input.get(), rows}, {expert.gate.get()}, {expert.up.get()}, *expert.down, *output);
      }
      seconds.push_back(clock.seconds());
    }
    std::ranges::sort(seconds);
    const double matrices_per_nanosecond = 3e-9 * static_cast<double>(experts.size()) / seconds[kPasses / 2];
    fmt::print(" {:.0f} / {:.0f} |", matrices_per_nanosecond * static_cast<double>(blocks.size()),
               matrices_per_nanosecond * static_cast<double>(values * rows));
  }
  fmt::print("\n");
}

}  // namespace

void print_expert_shapes(int threads) {
  fmt::print("| GB/s / G products/s, by rows for each expert |");
  for (const int rows : kRows) fmt::print(" {} |", rows);
  fmt::print("\n|---|");
  for ([[maybe_unused]] const int rows : kRows) fmt::print("---|");
  fmt::print("\n");
  for (const ExpertShape& shape : kShapes)
    print_shape(*cpu::make_backend(cpu::choose_isa(), threads, kPoolBytes), shape);
}

}  // namespace caravan::bench
