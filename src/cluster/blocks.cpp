#include "cluster/blocks.h"

#include <algorithm>
#include <tuple>

namespace caravan {

BlockTable::BlockTable(const ModelSpec& spec, const Slice& slice, const std::vector<WeightType>& types) {
  for (const TensorSpec& tensor : tensor_specs(spec)) {
    if (!holds(slice, spec, tensor)) continue;
    const size_t weight = indexes[{tensor.layer, tensor.role}] = weights.size();
    weights.push_back(tensor);
    if (!tensor.is_matrix()) {
      blocks.push_back({weight, 0, 0, 1, held_floats(slice, spec, tensor) * sizeof(float)});
      continue;
    }
    const MatrixShape shape = held_shape(slice, spec, tensor, types.at(weight));
    const size_t stride = row_bytes(shape.type, shape.columns);
    if (stride == 0 || shape.rows == 0) continue;
    const int offset = cut(slice, spec, tensor.layer, tensor.rows).ranges.front().begin;
    const int most_rows = static_cast<int>(std::max<size_t>(1, kBlockBytes / stride));
    for (int member = 0; member < shape.members; ++member) {
      for (int row = 0; row < shape.rows; row += blocks.back().rows) {
        const int rows = std::min(shape.rows - row, most_rows - (offset + row) % most_rows);
        blocks.push_back({weight, member, row, rows, rows * stride});
      }
    }
  }
}

std::vector<WeightType> BlockTable::types_of(const ModelSpec& spec, const Slice& slice, const SliceWeights& source) {
  std::vector<WeightType> types;
  for (const TensorSpec& tensor : tensor_specs(spec)) {
    if (holds(slice, spec, tensor)) types.push_back(tensor.is_matrix() ? source.type(tensor) : WeightType::f32);
  }
  return types;
}

size_t BlockTable::block_holding(size_t weight, int member, int row) const {
  const auto start = [](const Block& block) { return std::tuple(block.weight, block.member, block.first_row); };
  return std::ranges::upper_bound(blocks, std::tuple(weight, member, row), {}, start) - blocks.begin() - 1;
}

Bytes BlockTable::read(const SliceWeights& source, size_t index) const {
  const Block& block = blocks.at(index);
  const TensorSpec& tensor = weights[block.weight];
  Bytes bytes(block.bytes);
  if (tensor.is_matrix()) {
    source.rows(tensor)(block.member, block.first_row, bytes);
  } else {
    const std::vector<float> values = source.values(tensor);
    std::ranges::copy(std::as_bytes(std::span(values)), bytes.begin());
  }
  return bytes;
}

}  // namespace caravan
