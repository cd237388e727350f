#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "base/file.h"

namespace caravan {

struct Extent {
  uint64_t offset = 0;
  uint64_t size = 0;
};

// Where the entries of a ZIP or ZIP64 archive lie, so that those stored without compression can be read in place.
class ZipDirectory {
 public:
  struct Entry {
    uint64_t header_offset = 0;
    uint64_t size = 0;
    bool is_plain = false;  // neither compressed nor encrypted
  };

  explicit ZipDirectory(const File& file);

  const std::map<std::string, Entry>& entries() const { return entries_; }
  // Throws if the entry is absent, is not plain, or leaves the file.
  Extent locate(const std::string& name) const;

 private:
  const File& file_;
  std::map<std::string, Entry> entries_;
};

}  // namespace caravan
