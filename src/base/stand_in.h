#pragma once

#include <string_view>

#include "base/file.h"

namespace caravan {

// Throws if `start`, a file's first bytes, shows what a failed download leaves in place of the real file: nothing,
// a Git LFS pointer or a web page.
void refuse_stand_in(const Path& path, std::string_view start);

}  // namespace caravan
