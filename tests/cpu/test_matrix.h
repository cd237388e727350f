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

}  // namespace caravan::testing
