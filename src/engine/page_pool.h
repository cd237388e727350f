#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "model/batch.h"

namespace caravan {

// One cache group's page numbers and their reference counts. The bytes belong to the shards.
class PagePool {
 public:
  explicit PagePool(int pages) : capacity_(pages) {}

  int capacity() const { return capacity_; }
  int available() const { return capacity_ - static_cast<int>(references_.size() - free_.size()); }
  // How many different pages will have been in use once `more` are allocated.
  int touched_after(int more) const {
    return static_cast<int>(references_.size()) + std::max(0, more - static_cast<int>(free_.size()));
  }
  bool is_shared(int32_t page) const { return references_[page] > 1; }

  // Prefers a page that was used before, since an untouched one takes no memory.
  int32_t allocate();
  // Both pass over kNoPage.
  void retain(int32_t page);
  void release(int32_t page);

 private:
  int capacity_;
  std::vector<int> references_;
  std::vector<int32_t> free_;
};

}  // namespace caravan
