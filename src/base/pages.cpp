#include "base/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <utility>

#include "base/error.h"
#include "base/size.h"

namespace caravan {
namespace {

size_t round_up(size_t value, size_t step) { return (value + step - 1) / step * step; }

}  // namespace

Pages::Pages(size_t bytes) : size_(round_up(bytes, sysconf(_SC_PAGESIZE))) {
  if (size_ == 0) return;
  // Huge pages need an aligned start, so map extra and give the ends back.
  const size_t extra = size_ >= kHugePage ? kHugePage : 0;
  void* mapped = mmap(nullptr, size_ + extra, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0);
  if (mapped == MAP_FAILED) {
    fail("The system refused {} of memory. Close other programs, or set --max-memory.", format_size(size_));
  }
  data_ = static_cast<std::byte*>(mapped);
  if (extra == 0) return;
  const auto address = reinterpret_cast<uintptr_t>(mapped);
  const size_t head = round_up(address, kHugePage) - address;
  data_ += head;
  if (head > 0) munmap(mapped, head);
  munmap(data_ + size_, extra - head);
#ifdef MADV_HUGEPAGE
  madvise(data_, size_, MADV_HUGEPAGE);
#endif
}

Pages::Pages(Pages&& other) noexcept
    : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0)) {}

Pages& Pages::operator=(Pages&& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  return *this;
}

Pages::~Pages() {
  if (data_ != nullptr) munmap(data_, size_);
}

}  // namespace caravan
