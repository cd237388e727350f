#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "model/batch.h"
#include "model/spec.h"

namespace caravan {

// One cache group's page numbers and their reference counts. The bytes belong to the shards.
class PagePool {
 public:
  PagePool(int pages, int group_window) : window(group_window), capacity_(pages) {}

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

  bool holds_states() const { return window == kRecurrent; }
  int table_size(int tokens) const {
    return holds_states() ? (tokens + kChunkTokens - 1) / kChunkTokens : pages_for(tokens);
  }
  // The first page of keys that the token at `position` reads.
  int first_needed(int position) const;

  const int window;

 private:
  int capacity_;
  std::vector<int> references_;
  std::vector<int32_t> free_;
};

}  // namespace caravan
