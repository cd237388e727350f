#include "model/slice_weights.h"

#include <algorithm>

#include "base/error.h"
#include "model/sources.h"

namespace caravan {
namespace {

// Where the slice's outputs lie in the stored tensor.
Cut stored_outputs(const Slice& slice, const ModelSpec& spec, const TensorSpec& tensor) {
  const auto before = static_cast<int>(tensor.outputs_before);
  const auto others = static_cast<int>(tensor.outputs_before + tensor.outputs_after);
  Cut stored;
  for (const Range& range : cut(slice, spec, tensor.layer, tensor.outputs()).ranges) {
    const int step = tensor.outputs_together > 0 ? static_cast<int>(tensor.outputs_together) : range.size();
    for (int first = range.begin; first < range.end; first += step) {
      const int start = first + before + (tensor.outputs_together > 0 ? first / step * others : 0);
      stored.add({start, start + step});
    }
  }
  return stored;
}

// Reads consecutive rows of a stored matrix, and keeps some of their columns.
struct ColumnReader {
  const TensorSource& source;
  std::string name;
  size_t whole_bytes;
  Cut kept;  // bytes of a row

  void operator()(int64_t first_row, std::span<std::byte> out) const {
    const size_t kept_bytes = kept.size();
    if (kept_bytes == whole_bytes) return source.read_rows(name, first_row, out);
    std::vector<std::byte> uncut(out.size() / kept_bytes * whole_bytes);
    source.read_rows(name, first_row, uncut);
    auto next = out.begin();
    for (size_t row = 0; row < uncut.size(); row += whole_bytes) {
      for (const Range& range : kept.ranges) next = std::copy_n(&uncut[row + range.begin], range.size(), next);
    }
  }
};

}  // namespace

RowReader CutWeights::rows(const TensorSpec& matrix) const {
  const TensorInfo& info = source_.tensors().at(matrix.name);
  const int block = type_info(info.type).block_values;
  const auto bytes_of = [&](int columns) { return static_cast<int>(row_bytes(info.type, columns)); };
  ColumnReader read{source_, matrix.name, row_bytes(info.type, info.columns())};
  for (const Range& columns : cut(slice_, spec_, matrix.layer, matrix.columns).ranges) {
    if (columns.begin % block != 0 || columns.end % block != 0) {
      fail("Columns {} to {} of {} cut through its {} blocks of {} values.", columns.begin, columns.end, matrix.name,
           type_info(info.type).name, block);
    }
    read.kept.add({bytes_of(columns.begin), bytes_of(columns.end)});
  }
  const int64_t member_rows = length_of(spec_, matrix.layer, matrix.rows);
  const int first_member = matrix.experts > 0 ? slice_.part(matrix.layer).experts.begin : 0;
  return [=, rows = stored_outputs(slice_, spec_, matrix)](int member, int first_row, std::span<std::byte> out) {
    const size_t stride = read.kept.size();
    for (const Range& range : rows.ranges) {
      if (first_row < range.size() && !out.empty()) {
        const size_t bytes = std::min(out.size(), (range.size() - first_row) * stride);
        read((first_member + member) * member_rows + range.begin + first_row, out.first(bytes));
        out = out.subspan(bytes);
      }
      first_row = std::max(0, first_row - range.size());
    }
  };
}

std::vector<float> CutWeights::values(const TensorSpec& vector) const {
  const std::vector<float> whole = read_floats(source_, vector.name);
  const int64_t stride = source_.tensors().at(vector.name).columns();
  const Cut columns = stored_outputs(slice_, spec_, vector);
  std::vector<float> held;
  for (const Range& rows : cut(slice_, spec_, vector.layer, vector.rows).ranges) {
    for (auto row = whole.begin() + rows.begin * stride; row < whole.begin() + rows.end * stride; row += stride) {
      for (const Range& range : columns.ranges) held.insert(held.end(), row + range.begin, row + range.end);
    }
  }
  return held;
}

}  // namespace caravan
