#include "model/converted.h"

#include <gtest/gtest.h>

#include "support/random_weights.h"

namespace caravan::testing {
namespace {

// Pieces of 2,048 values begin anywhere in such rows.
constexpr int64_t kColumns = 768;
constexpr int64_t kRows = 200;
constexpr int64_t kLoudInput = 300;
const std::string kQueries = "blk.0.attn_q.weight";
const std::string kValues = "blk.0.attn_v.weight";

// One column of the values is small, as it is in a trained model where an input is large.
struct Layer final : TensorSource {
  TensorTable table;
  std::map<std::string, std::vector<float>> weights;

  explicit Layer(WeightType type = WeightType::f32) {
    std::mt19937 random(1);
    for (const std::string& name : {kQueries, kValues}) {
      table[name] = {type, {kRows, kColumns}};
      weights[name] = random_floats(random, kRows * kColumns);
    }
    for (int64_t row = 0; row < kRows; ++row) weights[kValues][row * kColumns + kLoudInput] /= 4;
  }

  const TensorTable& tensors() const override { return table; }
  void read_rows(const std::string& name, int64_t first_row, std::span<std::byte> out) const override {
    std::memcpy(out.data(), &weights.at(name).at(first_row * kColumns), out.size());
  }
};

std::vector<std::byte> queries_as(WeightType type, int64_t rows_at_once) {
  const auto source = converted(std::make_unique<Layer>(), Layer(type).table);
  const size_t stride = row_bytes(type, kColumns);
  std::vector<std::byte> bytes(kRows * stride);
  for (int64_t row = 0; row < kRows; row += rows_at_once) {
    source->read_rows(kQueries, row, {&bytes[row * stride], std::min(rows_at_once, kRows - row) * stride});
  }
  return bytes;
}

TEST(Converted, BytesDoNotDependOnHowRowsAreAskedFor) {
  for (const WeightType type : {WeightType::q4_0, WeightType::q4_k, WeightType::q6_k}) {
    EXPECT_TRUE(queries_as(type, kRows) == queries_as(type, 1));
    EXPECT_TRUE(queries_as(type, kRows) == queries_as(type, 7));
  }
}

TEST(Converted, QueriesAreKeptPreciseWhereTheValuesShowALoudInput) {
  const Layer layer;
  const std::vector<float>& original = layer.weights.at(kQueries);
  std::vector<float> decoded(original.size());
  decode(WeightType::q4_k, queries_as(WeightType::q4_k, kRows).data(), decoded);
  std::vector<double> errors(kColumns);
  for (size_t i = 0; i < original.size(); ++i) errors[i % kColumns] += std::pow(original[i] - decoded[i], 2);
  EXPECT_LT(errors[kLoudInput], errors[0] / 4);
}

}  // namespace
}  // namespace caravan::testing
