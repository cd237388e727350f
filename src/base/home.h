#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/file.h"

namespace caravan {

// Where Caravan keeps its own files: CARAVAN_HOME, or else "caravan" in the user's data folder. It may not exist yet.
Path caravan_home();

// The space that this user may fill on the disk where `path` is, or would be made.
std::optional<uint64_t> free_space_at(const Path& path);

// A file's resolved path, size and times, which change whenever it is written or replaced. Empty if it is missing.
std::string stamp_of(const Path& file);

}  // namespace caravan
