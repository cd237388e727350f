#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/file.h"
#include "formats/tensor_source.h"

namespace caravan {

// A tensor as a file's header describes it, not yet checked.
struct StoredTensor {
  std::string name;
  TensorInfo info;
  uint64_t offset = 0;   // from the start of the file's data
  uint64_t row_gap = 0;  // bytes between one row's end and the next one's start
  // Why it cannot be read, if so, as words that follow its name. It is still listed, since the model may not need it.
  std::string obstacle;
  bool holds_bytes = false;  // one for each value, which only read_bytes gives

  uint64_t bytes() const { return holds_bytes ? info.rows() * info.columns() : info.bytes(); }
};

// What a file must prove about the places of its tensors.
struct ExtentChecks {
  bool apart = true;  // PyTorch's tensors may share their bytes
  bool whole = true;  // a header can be read without the data
};

// Tensors that each lie in one of several files.
class FileTensors final : public TensorSource {
 public:
  // Checks that each tensor has a new name, a possible shape and bytes of its own within the file.
  void add_file(File file, uint64_t data_start, std::vector<StoredTensor> stored, ExtentChecks checks = {});

  // Throws what reading the tensor would, if it has an obstacle. An absent tensor has none.
  void check_readable(const std::string& name) const;

  bool holds_bytes(const std::string& name) const { return places_.contains(name) && places_.at(name).holds_bytes; }
  void read_bytes(const std::string& name, uint64_t first, std::span<std::byte> out) const;

  const TensorTable& tensors() const override { return table_; }
  void read_rows(const std::string& name, int64_t first_row, std::span<std::byte> out) const override;

 private:
  struct Place {
    size_t file;
    uint64_t offset;
    uint64_t row_gap;
    std::string obstacle;
    bool holds_bytes;
  };

  std::vector<File> files_;
  TensorTable table_;
  std::map<std::string, Place> places_;
};

// The obstacle of a tensor whose type has no WeightType.
std::string unreadable_type(std::string_view type);

}  // namespace caravan
