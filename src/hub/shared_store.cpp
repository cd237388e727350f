#include "hub/shared_store.h"

#include <sstream>

#include "base/output_file.h"
#include "hub/cache.h"

namespace caravan {
namespace {

namespace fs = std::filesystem;

Path beside(Path file, const char* suffix) { return file += suffix; }

}  // namespace

std::optional<Path> sole_shared_file(const Path& blob) {
  const Path cache = blob.parent_path().parent_path().parent_path();
  const Path version = cache / "blobs" / ".huggingface-shared-blobs";
  std::error_code error;
  Path file = fs::canonical(blob, error);
  if (error || !fs::equivalent(file.parent_path().parent_path(), cache / "blobs", error) || !size_of(version) ||
      read_file(version, 1 << 10) != "1\n" || !size_of(beside(file, ".refs"))) {
    return std::nullopt;
  }
  std::istringstream users(read_file(beside(file, ".refs"), 16 << 20));
  for (std::string user; std::getline(users, user);) {
    if (cache / user == blob) continue;
    if (fs::canonical(cache / user, error) == file) return std::nullopt;
    if (error && error != std::errc::no_such_file_or_directory) return std::nullopt;
  }
  return file;
}

void remove_blob(const Path& blob) {
  const std::optional<Path> file = sole_shared_file(blob);
  // Another repository may have linked to it before the lock was had.
  const Descriptor lock = file ? lock_file(beside(*file, ".lock"), [] {}) : Descriptor();
  const bool is_sole = file && sole_shared_file(blob) == file;
  remove_file(blob);
  if (!is_sole) return;
  remove_file(*file);
  remove_file(beside(*file, ".refs"));
}

}  // namespace caravan
