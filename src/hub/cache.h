#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/file.h"
#include "hub/revision.h"

namespace caravan {

// One repository's folder in the cache that Hugging Face's tools and llama.cpp share.
class RepoCache {
 public:
  RepoCache(const Path& cache, const std::string& repo);

  Path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  Path blob(const std::string& hash) const { return folder_ / "blobs" / hash; }
  // Ours alone: another tool may write to its own partial file without the lock.
  Path partial_blob(const std::string& hash) const { return blob(hash + ".caravan.incomplete"); }
  Path lock(const std::string& hash) const { return locks_ / (hash + ".lock"); }

  std::optional<std::string> main_commit() const;
  // The main branch's first, then the most recently changed.
  std::vector<std::string> commits() const;
  // All of the repository's files at `commit`, if huggingface_hub or Caravan saved the list.
  std::optional<Listing> saved_listing(const std::string& commit) const;
  // The files that the snapshot holds, without hashes.
  Listing present_files(const std::string& commit) const;
  bool is_marked_absent(const std::string& commit, const std::string& path) const;

  // Makes a verified blob appear in a snapshot.
  void link(const std::string& commit, const std::string& path, const std::string& hash) const;
  // Saves the listing and makes it the main branch.
  void set_main(const Revision& revision) const;

 private:
  Path folder_;
  Path locks_;
};

}  // namespace caravan
