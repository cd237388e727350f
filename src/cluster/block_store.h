#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "base/file.h"
#include "cluster/digest.h"
#include "cluster/transport.h"

namespace caravan {

// A worker's blocks on disk, one file each, for the loading of one slice. A block is checked whenever it is read, so a
// file that is damaged or half written only costs a transfer. Safe from several threads, and never throws for the disk.
class BlockStore {
 public:
  // Makes room for the `needed` blocks within `cap`, by deleting the others that were used least lately.
  BlockStore(Path folder, uint64_t cap, const std::map<Digest, size_t>& needed);

  std::optional<Bytes> find(const Digest& hash, size_t size);
  void keep(const Digest& hash, std::span<const std::byte> bytes);
  // Why some blocks were not kept; empty if all were.
  std::string fault() const { return fault_; }

 private:
  const Path folder_;
  std::mutex mutex_;
  uint64_t room_ = 0;
  std::string why_no_room_;
  std::string fault_;
};

}  // namespace caravan
