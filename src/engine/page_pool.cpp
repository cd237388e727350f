#include "engine/page_pool.h"

#include <cassert>

namespace caravan {

int32_t PagePool::allocate() {
  assert(available() > 0);
  if (free_.empty()) {
    references_.push_back(1);
    return static_cast<int32_t>(references_.size() - 1);
  }
  const int32_t page = free_.back();
  free_.pop_back();
  references_[page] = 1;
  return page;
}

void PagePool::retain(int32_t page) {
  if (page != kNoPage) ++references_[page];
}

void PagePool::release(int32_t page) {
  if (page != kNoPage && --references_[page] == 0) free_.push_back(page);
}

}  // namespace caravan
