#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/descriptor.h"

namespace caravan {

using Path = std::filesystem::path;

// A regular file open for reading. Reads copy out of the page cache, so the file never counts as resident memory.
class File {
 public:
  explicit File(Path path);

  const Path& path() const { return path_; }
  uint64_t size() const { return size_; }
  // Fills all of `out` or throws. Safe from several threads.
  void read(uint64_t offset, std::span<std::byte> out) const;

 private:
  Path path_;
  Descriptor descriptor_;
  uint64_t size_ = 0;
};

// The bytes of a file or pipe. Refuses more than `limit`.
std::string read_file(const Path& path, uint64_t limit);
// The same as valid UTF-8: a byte-order mark is dropped and UTF-16 is converted.
std::string read_text_file(const Path& path, uint64_t limit);

// Both follow links and never throw. The size is empty for anything but a regular file.
bool is_present(const Path& path);
std::optional<uint64_t> size_of(const Path& path);

// Whether `name`, which came from a file or a server, is a plain relative path that cannot leave its folder.
bool stays_inside(std::string_view name);

}  // namespace caravan
