#pragma once

// Small files of a line for each value. Only conveniences depend on them, so one that cannot be read or written is
// passed over.

#include <span>
#include <string>
#include <vector>

#include "base/file.h"

namespace caravan {

std::vector<std::string> read_record(const Path& path);
void write_record(const Path& path, std::span<const std::string> lines);

}  // namespace caravan
