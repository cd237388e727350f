#pragma once

#include <bit>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/file.h"

namespace caravan {

static_assert(std::endian::native == std::endian::little, "model files are read as they lie");

// The file ends inside its header, which matters to a caller who has fetched only its start.
class HeaderCutOff : public Error {
 public:
  using Error::Error;
};

// Reads the small fields of a file through a buffer, and trusts no count or length in them.
class HeaderReader {
 public:
  explicit HeaderReader(const File& file) : file_(file) {}

  const Path& path() const { return file_.path(); }
  uint64_t position() const { return buffer_start_ + used_; }
  void seek(uint64_t offset);

  template <class Number>
  Number number() {
    Number value;
    std::memcpy(&value, take(sizeof(value)), sizeof(value));
    return value;
  }

  std::string bytes(uint64_t length);
  // A 64-bit length, and then that many bytes.
  std::string text() { return bytes(number<uint64_t>()); }

  // Call before making room for `count` items: throws unless the file can hold them and memory should.
  void expect(uint64_t count, size_t least_file_bytes, size_t memory_bytes);

  [[noreturn]] void fail_damaged(std::string_view problem) const;

 private:
  const char* take(size_t bytes) {
    if (bytes > buffer_.size() - used_) refill(bytes);
    used_ += bytes;
    return buffer_.data() + used_ - bytes;
  }
  void refill(size_t least_bytes);

  const File& file_;
  std::vector<char> buffer_;
  uint64_t buffer_start_ = 0;
  size_t used_ = 0;
  uint64_t memory_claimed_ = 0;
};

}  // namespace caravan
