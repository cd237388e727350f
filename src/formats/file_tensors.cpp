#include "formats/file_tensors.h"

#include <algorithm>

#include "base/encoding.h"
#include "base/error.h"
#include "base/interruption.h"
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
uint64_t checked_end(const std::vector<StoredTensor>& stored, const std::string& path, bool apart) {
  std::multimap<uint64_t, const StoredTensor*> by_offset;
  for (const StoredTensor& tensor : stored) {
    check_shape(tensor, path);
    if (tensor.offset > kLargestExtent || tensor.row_gap > kLargestExtent / std::max<uint64_t>(tensor.info.rows(), 1)) {
      fail("{} is damaged: tensor '{}' has an impossible offset", path, printable(tensor.name));
    }
    if (tensor.bytes() > 0 && (tensor.obstacle.empty() || tensor.holds_bytes))
      by_offset.emplace(tensor.offset, &tensor);
  }
  uint64_t end = 0;
  for (const auto& [offset, tensor] : by_offset) {
    if (apart && offset < end) fail("{} is damaged: tensor '{}' overlaps another", path, printable(tensor->name));
    end = std::max(end, offset + tensor->bytes() + (tensor->info.rows() - 1) * tensor->row_gap);
  }
  return end;
}

}  // namespace

void FileTensors::add_file(File file, uint64_t data_start, std::vector<StoredTensor> stored, ExtentChecks checks) {
  const std::string path = file.path().string();
  const uint64_t end = checked_end(stored, path, checks.apart);
  if (checks.whole && end > 0 && data_start + end > file.size()) {
    fail("{} is cut off: its tensors need {}, and {} of that is missing; download it again", path,
         format_size(data_start + end), format_size(data_start + end - file.size()));
  }
  for (StoredTensor& tensor : stored) {
    // Callers size their buffers by the shape. No type takes less than a bit for a value.
    if (!tensor.obstacle.empty() &&
        static_cast<uint64_t>(tensor.info.rows() * tensor.info.columns()) > 8 * file.size()) {
      fail("{} is cut off or damaged: it is too small for tensor '{}'", path, printable(tensor.name));
    }
    if (!table_.emplace(tensor.name, std::move(tensor.info)).second) {
      fail("{} is damaged: the model has two tensors named '{}'", path, printable(tensor.name));
    }
    places_.emplace(std::move(tensor.name), Place{files_.size(), data_start + tensor.offset, tensor.row_gap,
                                                  std::move(tensor.obstacle), tensor.holds_bytes});
  }
  files_.push_back(std::move(file));
}

void FileTensors::check_readable(const std::string& name) const {
  const auto found = places_.find(name);
  if (found == places_.end() || found->second.obstacle.empty()) return;
  fail("{}: tensor '{}' {}", files_[found->second.file].path().string(), printable(name), found->second.obstacle);
}

void FileTensors::read_rows(const std::string& name, int64_t first_row, std::span<std::byte> out) const {
  const auto found = table_.find(name);
  if (found == table_.end()) fail("the model has no tensor '{}'", name);
  check_readable(name);
  if (out.empty()) return;
  allow_interruption();
  const TensorInfo& info = found->second;
  const size_t stride = row_bytes(info.type, info.columns());
  if (first_row < 0 || first_row > info.rows() || out.size() > (info.rows() - first_row) * stride ||
      out.size() % stride != 0) {
    fail("cannot read {} bytes from row {} of tensor '{}', which has {} rows of {} bytes", out.size(), first_row, name,
         info.rows(), stride);
  }
  const Place& place = places_.at(name);
  const size_t piece = place.row_gap == 0 ? out.size() : stride;
  for (size_t done = 0; done < out.size(); done += piece) {
    const uint64_t row = first_row + done / stride;
    files_[place.file].read(place.offset + row * (stride + place.row_gap), out.subspan(done, piece));
  }
}

void FileTensors::read_bytes(const std::string& name, uint64_t first, std::span<std::byte> out) const {
  const TensorInfo& info = table_.at(name);
  if (!holds_bytes(name) || first + out.size() > static_cast<uint64_t>(info.rows() * info.columns())) {
    fail("cannot read {} bytes from byte {} of tensor '{}'", out.size(), first, name);
  }
  allow_interruption();
  const Place& place = places_.at(name);
  files_[place.file].read(place.offset + first, out);
}

std::string unreadable_type(std::string_view type) {
  return fmt::format("has type {}, and Caravan reads F32, F16 and BF16; use the original model or a GGUF file",
                     printable(type));
}

}  // namespace caravan
