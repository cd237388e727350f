#include "base/stand_in.h"

#include <algorithm>

#include "base/encoding.h"
#include "base/error.h"

namespace caravan {

void refuse_stand_in(const Path& path, std::string_view start) {
  if (start.empty()) fail("{} is empty; download it again", path.string());

  start.remove_prefix(std::min(start.find_first_not_of(" \t\r\n\xef\xbb\xbf"), start.size()));
  const std::string text = to_lower(start.substr(0, 64));

  if (text.starts_with("version https://git-lfs")) {
    fail("{} is a Git LFS pointer, not the file itself; install Git LFS and run `git lfs pull` in its folder",
         path.string());
  }
  if (text.starts_with("<!doctype html") || text.starts_with("<html") || text.starts_with("<?xml")) {
    fail("{} is a saved web page (HTML), not the file itself; use the page's download link (/resolve/, not /blob/)",
         path.string());
  }
}

}  // namespace caravan
