#include "hub/file_starts.h"

#include <algorithm>
#include <random>
#include <utility>

namespace caravan {
namespace {

namespace fs = std::filesystem;

Path new_temporary_folder() {
  std::random_device random;
  std::error_code error;
  Path folder = fs::temp_directory_path(error) / fmt::format("caravan-{:08x}{:08x}", random(), random());
  if (!error && fs::create_directory(folder, error)) fs::permissions(folder, fs::perms::owner_all, error);
  if (error) fail("cannot create a temporary folder ({}); set TMPDIR to a folder that you can write", error.message());
  return folder;
}

}  // namespace

Path FileStarts::extend(RemoteRepo& remote, const Revision& revision, const std::vector<std::string>& paths,
                        uint64_t bytes) {
  if (folder_.empty()) folder_ = new_temporary_folder();
  uint64_t total = 0;
  for (const std::string& path : paths) total += std::min(bytes, revision.files.at(path).size);
  Progress progress(total);
  for (const std::string& path : paths) {
    const uint64_t size = revision.files.at(path).size;
    OutputFile start(folder_ / Path(path).filename());
    remote.download(revision.commit, path, size, std::min(bytes, size), start, progress);
    progress.file_done(start.size());
  }
  return folder_ / Path(paths.front()).filename();
}

void FileStarts::discard() {
  std::error_code ignored;
  if (!folder_.empty()) fs::remove_all(std::exchange(folder_, {}), ignored);
}

}  // namespace caravan
