#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/descriptor.h"
#include "base/file.h"

namespace caravan {

// A large file of known size that appears whole or not at all. Until then it has no name, so nothing is left however
// the process ends. Where the file system cannot do that, it lies at draft_path(), which the next attempt takes over.
class DraftFile {
 public:
  // Throws if there is no room, if `destination` is not a regular file, or if this process is reading it.
  DraftFile(const Path& destination, uint64_t size, bool may_be_nameless = true);
  DraftFile(const DraftFile&) = delete;
  DraftFile& operator=(const DraftFile&) = delete;
  ~DraftFile();

  // Bytes that are never written are zeros. Safe from several threads.
  void write(uint64_t offset, std::span<const std::byte> bytes) const;
  // Waits for the bytes to reach the disk, and then replaces the destination.
  void publish();

 private:
  void reserve(uint64_t size) const;
  [[noreturn]] void fail_writing() const;

  Path destination_;
  Path name_;  // empty while there is none to remove
  Descriptor descriptor_;
};

Path draft_path(const Path& destination);
// The checks of a destination that DraftFile makes before it looks for room.
void check_replaceable(const Path& path);

}  // namespace caravan
