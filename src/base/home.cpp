#include "base/home.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include "base/environment.h"

namespace caravan {

Path caravan_home() {
  const Path data = variable({"XDG_DATA_HOME"});
  const Path usual = (data.is_absolute() ? data : user_folder() / ".local/share") / "caravan";
  return std::filesystem::absolute(path_or(variable({"CARAVAN_HOME"}), usual));
}

std::optional<uint64_t> free_space_at(const Path& path) {
  std::error_code error;
  Path existing = std::filesystem::absolute(path, error);
  while (existing.has_relative_path() && !is_present(existing)) existing = existing.parent_path();
  const uint64_t bytes = std::filesystem::space(existing, error).available;
  return error ? std::nullopt : std::optional(bytes);
}

std::string stamp_of(const Path& file) {
  std::error_code error;
  const Path resolved = std::filesystem::canonical(file, error);
  struct stat status {};
  if (error || ::stat(resolved.c_str(), &status) != 0) return {};
    // Archives and `cp -p` set the time of the last write, but not that of the last change.
#ifdef __APPLE__
  const timespec written = status.st_mtimespec;
  const timespec changed = status.st_ctimespec;
#else
  const timespec written = status.st_mtim;
  const timespec changed = status.st_ctim;
#endif
  return fmt::format("{} {}.{:09} {}.{:09} {}", status.st_size, written.tv_sec, written.tv_nsec, changed.tv_sec,
                     changed.tv_nsec, resolved.string());
}

}  // namespace caravan
