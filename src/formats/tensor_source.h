#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "quant/types.h"

namespace caravan {

struct TensorInfo {
  WeightType type = WeightType::f32;
  std::vector<int64_t> shape;  // outermost first, as PyTorch writes it: a matrix is {rows, columns}

  int64_t columns() const { return shape.empty() ? 1 : shape.back(); }
  int64_t rows() const {
    int64_t count = 1;
    for (size_t axis = 0; axis + 1 < shape.size(); ++axis) count *= shape[axis];
    return count;
  }
  size_t bytes() const { return rows() * row_bytes(type, columns()); }
};

using TensorTable = std::map<std::string, TensorInfo, std::less<>>;

// Named tensors, read a range of rows at a time.
class TensorSource {
 public:
  virtual ~TensorSource() = default;

  virtual const TensorTable& tensors() const = 0;
  // Fills `out`, a whole number of rows in the tensor's own type. Safe from several threads.
  virtual void read_rows(const std::string& name, int64_t first_row, std::span<std::byte> out) const = 0;
};

}  // namespace caravan
