#include "model/tensor_totals.h"

#include <algorithm>
#include <map>

namespace caravan {

uint64_t stored_bytes(const TensorTable& tensors) {
  uint64_t bytes = 0;
  for (const auto& [name, info] : tensors) bytes += info.bytes();
  return bytes;
}

uint64_t parameter_count(const TensorTable& tensors) {
  uint64_t count = 0;
  for (const auto& [name, info] : tensors) count += info.rows() * info.columns();
  return count;
}

std::vector<std::pair<WeightType, uint64_t>> bytes_by_type(const TensorTable& tensors) {
  std::map<WeightType, uint64_t> bytes;
  for (const auto& [name, info] : tensors) bytes[info.type] += info.bytes();
  std::vector<std::pair<WeightType, uint64_t>> ranked(bytes.begin(), bytes.end());
  std::ranges::stable_sort(ranked, std::greater(), [](const auto& entry) { return entry.second; });
  return ranked;
}

}  // namespace caravan
