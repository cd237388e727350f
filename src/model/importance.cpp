#include "model/importance.h"

#include <algorithm>
#include <cmath>
#include <string_view>
#include <utility>

#include "quant/decode.h"

namespace caravan {
namespace {

constexpr int64_t kSampledRows = 256;
// With fewer, a small column is mostly chance.
constexpr int64_t kFewestRows = 64;

// A kind of matrix, and the kind that shows the size of its inputs. The columns of the rest were no guide.
constexpr std::pair<std::string_view, std::string_view> kWitnesses[] = {
    {".attn_q.", ".attn_v."},     {".attn_k.", ".attn_v."},           {".attn_v.", ".attn_v."},
    {".attn_qkv.", ".attn_qkv."}, {".ffn_gate.", ".ffn_up."},         {".ffn_gate_exps.", ".ffn_up_exps."},
    {".ffn_up.", ".ffn_up."},     {".ffn_up_exps.", ".ffn_up_exps."}, {".ffn_down.", ".ffn_down."},
};

std::string witness_of(std::string name) {
  for (const auto& [kind, witness] : kWitnesses) {
    if (const size_t at = name.find(kind); at != std::string::npos) return name.replace(at, kind.size(), witness);
  }
  return {};
}

// Of the last rows, since that is where a fused matrix keeps its values, or its up half.
std::vector<float> column_squares(const TensorSource& source, const std::string& name) {
  const TensorInfo& info = source.tensors().at(name);
  std::vector<std::byte> bytes(row_bytes(info.type, info.columns()));
  std::vector<float> values(info.columns());
  std::vector<float> sums(info.columns());
  for (int64_t row = std::max<int64_t>(0, info.rows() - kSampledRows); row < info.rows(); ++row) {
    source.read_rows(name, row, bytes);
    decode(info.type, bytes.data(), values);
    for (size_t column = 0; column < sums.size(); ++column) sums[column] += values[column] * values[column];
  }
  return sums;
}

std::vector<float> importance_from(const std::vector<float>& squares, size_t extra) {
  if (!std::ranges::all_of(squares, [](float square) { return std::isfinite(square); })) return {};
  std::vector<float> sorted = squares;
  const auto median = sorted.begin() + std::ssize(sorted) / 2;
  std::ranges::nth_element(sorted, median);
  std::vector<float> importance(squares.size() + extra);
  for (size_t index = 0; index < importance.size(); ++index) {
    const float square = squares[index % squares.size()];
    // A column of zeros has been pruned.
    const float smallness = square > 0 ? *median / square : 0;
    importance[index] = std::clamp(2 * smallness * smallness, 1.0F, 512.0F);
  }
  return importance;
}

}  // namespace

std::span<const float> ColumnImportance::of(const std::string& name) const {
  const TensorTable& tensors = source_.tensors();
  const auto witness = tensors.find(witness_of(name));
  if (witness == tensors.end() || witness->second.rows() < kFewestRows ||
      witness->second.columns() != tensors.at(name).columns()) {
    return {};
  }
  const std::scoped_lock lock(mutex_);
  auto known = by_witness_.find(witness->first);
  if (known == by_witness_.end()) {
    known = by_witness_.emplace(witness->first, importance_from(column_squares(source_, witness->first), extra_)).first;
  }
  return known->second;
}

}  // namespace caravan
