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
  uint64_t offset = 0;  // from the start of the file's data
};

// Tensors that each lie in one piece in one of several files.
class FileTensors final : public TensorSource {
 public:
  // Checks that each tensor has a new name, a possible shape and bytes of its own within the file.
  void add_file(File file, uint64_t data_start, std::vector<StoredTensor> stored);

  const TensorTable& tensors() const override { return table_; }
  void read_rows(const std::string& name, int64_t first_row, std::span<std::byte> out) const override;

 private:
  struct Place {
    size_t file;
    uint64_t offset;
  };

  std::vector<File> files_;
  TensorTable table_;
  std::map<std::string, Place> places_;
};

}  // namespace caravan
