#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace caravan {

struct RemoteFile {
  uint64_t size = 0;
  std::string hash;  // 64 digits are the content's SHA-256 and 40 its Git id; a gated repository masks it
};

using Listing = std::map<std::string, RemoteFile>;

// A repository's files at one commit.
struct Revision {
  std::string commit;
  Listing files;
  std::string licence;  // from the model's card; may be empty
};

// Commits and hashes become file names, so nothing else may pass for one.
inline bool is_hash(std::string_view text) {
  return (text.size() == 40 || text.size() == 64) &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace caravan
