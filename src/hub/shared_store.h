#pragma once

#include <optional>

#include "base/file.h"

// huggingface_hub may keep a file once for several repositories, in CACHE/blobs/XX/ID. Their blobs are then links to
// it, and ID.refs lists them.

namespace caravan {

// The file in that store that `blob` links to, if no other repository uses it. Empty in any doubt.
std::optional<Path> sole_shared_file(const Path& blob);

// Deletes a blob, and with it any file that sole_shared_file gives.
void remove_blob(const Path& blob);

}  // namespace caravan
