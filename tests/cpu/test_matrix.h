#pragma once

#include "cpu/device.h"
#include "quant/decode.h"

namespace caravan::testing {

struct TestMatrix {
  TestMatrix(std::mt19937& random, const MatrixShape& matrix_shape)
      : shape(matrix_shape),
        bytes(random_blocks(random, shape.type, static_cast<size_t>(shape.members) * shape.rows * shape.columns)) {}

  std::vector<float> values() const {
    std::vector<float> decoded(static_cast<size_t>(shape.rows) * shape.columns);
    decode(shape.type, bytes.data(), decoded);
    return decoded;
  }
  RowReader reader(int first_member = 0) const {
    return [this, first_member](int member, int first_row, std::span<std::byte> out) {
      const size_t row = static_cast<size_t>(first_member + member) * shape.rows + first_row;
      std::copy_n(&bytes[row * row_bytes(shape.type, shape.columns)], out.size(), out.begin());
    };
  }
  std::unique_ptr<Matrix> on(Device& device) const { return device.backend->make_matrix(shape, reader()); }
  std::unique_ptr<Matrix> members_on(Device& device, int first, int count) const {
    return device.backend->make_matrix({shape.type, shape.rows, shape.columns, count}, reader(first));
  }

  MatrixShape shape;
  std::vector<std::byte> bytes;
};

inline std::vector<float> project(Device& device, const Matrix& matrix, std::span<const float> inputs,
                                  const Buffer* bias = nullptr) {
  const int tokens = static_cast<int>(inputs.size()) / matrix.shape.columns;
  const size_t floats = static_cast<size_t>(tokens) * matrix.shape.rows;
  const Projection projection[] = {{{&matrix, bias}, &device.output(floats)}};
  device.backend->project({&device.buffer(inputs), tokens}, projection);
  return device.read(*projection[0].out, floats);
}

// Whole numbers up to the top of the int8 range, times a power of two for each group, survive encoding unchanged.
inline std::vector<float> exact_activations(std::mt19937& random, size_t count, int top) {
  std::vector<float> values(count);
  for (size_t index = 0; index < count; ++index) {
    const int level = index % 32 == index / 32 % 32 ? top : static_cast<int>(random() % (2 * top + 1)) - top;
    values[index] = std::ldexp(static_cast<float>(level), static_cast<int>(index / 32 % 3) - 8);
  }
  return values;
}

inline void expect_products(const TestMatrix& matrix, const std::vector<float>& inputs,
                            const std::vector<float>& actual) {
  const std::vector<float> weights = matrix.values();
  const size_t columns = matrix.shape.columns;
  for (size_t index = 0; index < actual.size(); ++index) {
    const float* row = &weights[index % matrix.shape.rows * columns];
    const float* input = &inputs[index / matrix.shape.rows * columns];
    double sum = 0;
    double size = 0;
    for (size_t column = 0; column < columns; ++column) {
      sum += double{row[column]} * input[column];
      size += std::abs(double{row[column]} * input[column]);
    }
    ASSERT_NEAR(actual[index], sum, size * 2e-6) << type_info(matrix.shape.type).name << " at " << index;
  }
}

// Every byte is `fill`, but for scales of about an eighth.
inline TestMatrix filled_matrix(std::mt19937& random, const TypeInfo& info, int fill) {
  TestMatrix matrix(random, {info.type, 2, 256});
  std::ranges::fill(matrix.bytes, static_cast<std::byte>(fill));
  for (size_t block = 0; block < matrix.bytes.size(); block += info.block_bytes) {
    if (info.type == WeightType::mxfp4) matrix.bytes[block] = std::byte{127};
    for (const int offset : scale_offsets(info.type)) matrix.bytes[block + offset + 1] = std::byte{0x30};
  }
  return matrix;
}

}  // namespace caravan::testing
