#include "formats/file_tensors.h"

#include <algorithm>

#include "base/encoding.h"
#include "base/error.h"
#include "base/size.h"

namespace caravan {
namespace {

// Far beyond any model, and small enough that no sum of sizes and offsets overflows.
constexpr int64_t kLargestExtent = int64_t{1} << 48;

void check_shape(const StoredTensor& tensor, const std::string& path) {
  int64_t values = 1;
  for (const int64_t length : tensor.info.shape) {
    if (length < 0 || length > kLargestExtent / values) {
      fail("{} is damaged: tensor '{}' has an impossible shape", path, printable(tensor.name));
    }
    values *= std::max<int64_t>(length, 1);
  }
  const TypeInfo& type = type_info(tensor.info.type);
  if (tensor.info.columns() % type.block_values != 0) {
    fail("{} is damaged: tensor '{}' has rows of {} values, but {} comes in blocks of {}", path, printable(tensor.name),
         tensor.info.columns(), type.name, type.block_values);
  }
}

// The offset at which the last tensor ends.
uint64_t checked_end(const std::vector<StoredTensor>& stored, const std::string& path) {
  std::multimap<uint64_t, const StoredTensor*> by_offset;
  for (const StoredTensor& tensor : stored) {
    check_shape(tensor, path);
    if (tensor.offset > kLargestExtent) {
      fail("{} is damaged: tensor '{}' has an impossible offset", path, printable(tensor.name));
    }
    if (tensor.info.bytes() > 0) by_offset.emplace(tensor.offset, &tensor);
  }
  uint64_t end = 0;
  for (const auto& [offset, tensor] : by_offset) {
    if (offset < end) fail("{} is damaged: tensor '{}' overlaps another", path, printable(tensor->name));
    end = offset + tensor->info.bytes();
  }
  return end;
}

}  // namespace

void FileTensors::add_file(File file, uint64_t data_start, std::vector<StoredTensor> stored) {
  const std::string path = file.path().string();
  const uint64_t end = checked_end(stored, path);
  if (end > 0 && data_start + end > file.size()) {
    fail("{} is cut off: its tensors need {}, and {} of that is missing; download it again", path,
         format_size(data_start + end), format_size(data_start + end - file.size()));
  }
  for (StoredTensor& tensor : stored) {
    if (!table_.emplace(tensor.name, std::move(tensor.info)).second) {
      fail("{} is damaged: the model has two tensors named '{}'", path, printable(tensor.name));
    }
    places_.emplace(std::move(tensor.name), Place{files_.size(), data_start + tensor.offset});
  }
  files_.push_back(std::move(file));
}

void FileTensors::read_rows(const std::string& name, int64_t first_row, std::span<std::byte> out) const {
  const auto found = table_.find(name);
  if (found == table_.end()) fail("the model has no tensor '{}'", name);
  if (out.empty()) return;
  const TensorInfo& info = found->second;
  const size_t stride = row_bytes(info.type, info.columns());
  if (first_row < 0 || first_row > info.rows() || out.size() > (info.rows() - first_row) * stride ||
      out.size() % stride != 0) {
    fail("cannot read {} bytes from row {} of tensor '{}', which has {} rows of {} bytes", out.size(), first_row, name,
         info.rows(), stride);
  }
  const Place& place = places_.at(name);
  files_[place.file].read(place.offset + first_row * stride, out);
}

}  // namespace caravan
