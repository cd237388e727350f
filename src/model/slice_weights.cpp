#include "model/slice_weights.h"

#include <algorithm>

#include "base/error.h"
#include "model/sources.h"

namespace caravan {

RowReader CutWeights::rows(const TensorSpec& matrix) const {
  const TensorInfo& info = source_.tensors().at(matrix.name);
  const Range columns = cut(slice_, spec_, matrix.layer, matrix.columns);
  const int block = type_info(info.type).block_values;
  if (columns.begin % block != 0 || columns.end % block != 0) {
    fail("Columns {} to {} of {} cut through its {} blocks of {} values.", columns.begin, columns.end, matrix.name,
         type_info(info.type).name, block);
  }
  const int64_t member_rows = length_of(spec_, matrix.layer, matrix.rows);
  const int first_member = matrix.experts > 0 ? slice_.part(matrix.layer).experts.begin : 0;
  const int64_t start =
      first_member * member_rows + matrix.outputs_before + cut(slice_, spec_, matrix.layer, matrix.rows).begin;
  const size_t whole = row_bytes(info.type, info.columns());
  const size_t skipped = row_bytes(info.type, columns.begin);
  const size_t kept = row_bytes(info.type, columns.size());
  return [=, &source = source_, name = matrix.name](int member, int first_row, std::span<std::byte> out) {
    const int64_t first = start + member * member_rows + first_row;
    if (kept == whole) return source.read_rows(name, first, out);
    std::vector<std::byte> uncut(out.size() / kept * whole);
    source.read_rows(name, first, uncut);
    for (size_t row = 0; row * kept < out.size(); ++row) {
      std::copy_n(&uncut[row * whole + skipped], kept, &out[row * kept]);
    }
  };
}

std::vector<float> CutWeights::values(const TensorSpec& vector) const {
  const std::vector<float> whole = read_floats(source_, vector.name);
  const Range part = cut(slice_, spec_, vector.layer, vector.columns);
  return {whole.begin() + vector.outputs_before + part.begin, whole.begin() + vector.outputs_before + part.end};
}

}  // namespace caravan
