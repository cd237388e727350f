#pragma once

#include <cstddef>

namespace caravan {

inline constexpr size_t kHugePage = size_t{2} << 20;

// Zeroed memory straight from the system, in huge pages where it has them. It becomes resident only as it is written.
class Pages {
 public:
  Pages() = default;
  explicit Pages(size_t bytes);
  Pages(Pages&& other) noexcept;
  Pages& operator=(Pages&& other) noexcept;
  ~Pages();

  // Makes room for `bytes`. Growing loses the contents.
  void reserve(size_t bytes) {
    if (bytes <= size_) return;
    *this = Pages();
    *this = Pages(bytes);
  }

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data_);
  }

 private:
  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace caravan
