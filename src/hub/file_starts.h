#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "hub/remote_repo.h"

namespace caravan {

// The first bytes of some of a repository's files. They cannot be verified, so they stay out of the cache, in a
// temporary folder that this owns.
class FileStarts {
 public:
  FileStarts() = default;
  FileStarts(const FileStarts&) = delete;
  FileStarts& operator=(const FileStarts&) = delete;
  ~FileStarts() { discard(); }

  // Brings each of `paths` up to `bytes`, or to its end. Returns where the first one is.
  Path extend(RemoteRepo& remote, const Revision& revision, const std::vector<std::string>& paths, uint64_t bytes);
  void discard();

 private:
  Path folder_;  // empty until it is needed
};

}  // namespace caravan
