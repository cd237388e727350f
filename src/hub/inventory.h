#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "hub/cache.h"
#include "hub/names.h"

// The models in the Hugging Face cache, whoever downloaded them. A model is its files in every revision of the main
// branch. Nothing here connects.

namespace caravan {

struct CachedModel {
  HubName name;
  Path path;
  uint64_t bytes = 0;  // of its weights on disk
  bool is_whole = false;
};

// Those with at least some of their weights.
std::vector<CachedModel> cached_models();

// The deletion of one model, worked out first so that the user can be asked.
class CacheRemoval {
 public:
  // Empty if the cache holds nothing of it. Throws if the name could mean several of the cached models.
  static std::optional<CacheRemoval> plan(const HubName& name);

  const Path& folder() const { return cache_.folder(); }
  // Where the model is in each revision.
  const std::vector<Path>& model_paths() const { return model_paths_; }
  uint64_t freed_bytes() const;
  // The names of the files that Caravan did not download.
  const std::set<std::string>& foreign_files() const { return foreign_files_; }

  // Waits for any download of these files to end.
  void carry_out() const;

 private:
  explicit CacheRemoval(RepoCache cache) : cache_(std::move(cache)) {}

  RepoCache cache_;
  std::vector<Path> model_paths_;
  std::vector<Path> entries_;      // in the snapshots
  std::set<std::string> hashes_;   // of the blobs that nothing else uses
  std::set<std::string> commits_;  // those in which nothing else is held
  std::set<std::string> foreign_files_;
};

}  // namespace caravan
