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
  // The names of the model repositories in `cache`, in order.
  static std::vector<std::string> repos(const Path& cache);
  // `repo` in the case that the cache has it in, since the hub takes either.
  static std::string spelling(const Path& cache, const std::string& repo);

  const Path& folder() const { return folder_; }
  Path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  Path blob(const std::string& hash) const { return folder_ / "blobs" / hash; }
  // Ours alone: another tool may write to its own partial file without the lock.
  Path partial_blob(const std::string& hash) const { return blob(hash + ".caravan.incomplete"); }
  Path lock(const std::string& hash) const { return locks_ / (hash + ".lock"); }

  std::optional<std::string> main_commit() const;
  // The main branch's first, then the most recently changed.
  std::vector<std::string> commits() const;
  // Whether `commit` is known to be, or to have been, the main branch.
  bool was_main(const std::string& commit) const;
  // Whether another program keeps `commit` as a tag or as some other branch than main.
  bool is_other_branch(const std::string& commit) const;
  // All of the repository's files at `commit`, if huggingface_hub or Caravan saved the list.
  std::optional<Revision> saved_revision(const std::string& commit) const;
  // The files that the snapshot holds, without hashes.
  Listing present_files(const std::string& commit) const;
  bool is_marked_absent(const std::string& commit, const std::string& path) const;

  // Makes a verified blob appear in a snapshot.
  void link(const std::string& commit, const std::string& path, const std::string& hash) const;
  void save(const Revision& revision) const;
  void set_main(const std::string& commit) const;
  // Removes an empty snapshot with its listings and refs, and the whole folder once nothing is left in it.
  void drop_if_empty(const std::string& commit) const;

  // A receipt, in Caravan's home, says that Caravan downloaded a blob. `file` is the blob or a link to it. A file that
  // has been replaced since has none.
  void write_receipt(const std::string& hash, const Path& file) const;
  bool has_receipt(const std::string& hash, const Path& file) const;
  void drop_receipt(const std::string& hash) const;

 private:
  Path receipt(const std::string& hash) const;
  std::vector<Path> refs_to(const std::string& commit) const;

  Path folder_;
  Path locks_;
};

// All that is not a folder at any depth under `folder`, broken links too. Never throws.
std::vector<Path> files_under(const Path& folder);
// Throws if it is there and stays.
void remove_file(const Path& path);

}  // namespace caravan
