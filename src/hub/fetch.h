#pragma once

#include <string>
#include <vector>

#include "hub/cache.h"
#include "hub/remote_repo.h"

namespace caravan {

// The listing's entry for `path`. Throws if its name would leave the snapshot, or its size is absurd.
const RemoteFile& checked_file(const Revision& revision, const std::string& path);

// Brings `paths` into the revision's snapshot. Each is resumed, verified, and then appears whole. Safe against other
// processes that fetch the same files. `title` names them for the user.
void fetch_files(RemoteRepo& remote, const RepoCache& cache, const Revision& revision,
                 const std::vector<std::string>& paths, const std::string& title);

}  // namespace caravan
