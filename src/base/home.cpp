#include "base/home.h"

#include <fmt/core.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>

namespace caravan {
namespace {

// Services and containers often run with no HOME.
Path user_folder() {
  if (const char* home = std::getenv("HOME"); home != nullptr && *home != '\0') return home;
  const passwd* user = getpwuid(getuid());
  return user != nullptr ? user->pw_dir : "/";
}

}  // namespace

Path caravan_home() {
  if (const char* chosen = std::getenv("CARAVAN_HOME"); chosen != nullptr && *chosen != '\0') {
    // No shell expands the ~ in a Dockerfile or an .env file.
    if (std::string_view(chosen).starts_with("~/")) return user_folder() / (chosen + 2);
    return std::filesystem::absolute(chosen);
  }
  const char* data = std::getenv("XDG_DATA_HOME");
  return (data != nullptr && *data == '/' ? Path(data) : user_folder() / ".local/share") / "caravan";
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
