#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

namespace caravan {

using Path = std::filesystem::path;

// A regular file open for reading. Reads copy out of the page cache, so the file never counts as resident memory.
class File {
 public:
  explicit File(Path path);
  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  const Path& path() const { return path_; }
  uint64_t size() const { return size_; }
  // Fills all of `out` or throws. Safe from several threads.
  void read(uint64_t offset, std::span<std::byte> out) const;

 private:
  Path path_;
  int descriptor_ = -1;
  uint64_t size_ = 0;
};

// The bytes of a file or pipe. Refuses more than `limit`.
std::string read_file(const Path& path, uint64_t limit);
// The same as valid UTF-8: a byte-order mark is dropped and UTF-16 is converted.
std::string read_text_file(const Path& path, uint64_t limit);

}  // namespace caravan
