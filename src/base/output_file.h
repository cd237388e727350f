#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "base/descriptor.h"
#include "base/file.h"

namespace caravan {

// A file that grows at its end. It is created, with its folders, if it is missing, and otherwise keeps its bytes.
class OutputFile {
 public:
  explicit OutputFile(Path path);

  const Path& path() const { return path_; }
  uint64_t size() const { return size_; }
  void append(std::string_view bytes);
  void clear();
  // Waits for the bytes to reach the disk first, so that `destination` is whole or absent even after a power cut.
  void rename_to(const Path& destination);

 private:
  Path path_;
  Descriptor descriptor_;
  uint64_t size_ = 0;
};

// Readers see the old content or the new, never a part.
void replace_file(const Path& path, std::string_view bytes);
void create_folders(const Path& folder);

// Holds an exclusive flock on `path` until the result is destroyed or the process ends. Calls `before_waiting` if
// another holds it. On a file system without locks, returns at once.
Descriptor lock_file(const Path& path, const std::function<void()>& before_waiting);

}  // namespace caravan
