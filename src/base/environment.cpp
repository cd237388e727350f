#include "base/environment.h"

#include <pwd.h>
#include <unistd.h>

#include <cstdlib>

namespace caravan {

std::string variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return {};
}

Path user_folder() {
  if (std::string home = variable({"HOME"}); !home.empty()) return home;
  passwd entry{};
  passwd* user = nullptr;
  char texts[4096];
  ::getpwuid_r(::getuid(), &entry, texts, sizeof texts, &user);
  return user != nullptr ? user->pw_dir : "/";
}

Path path_or(const std::string& value, const Path& fallback) {
  if (value.empty()) return fallback;
  return value.starts_with("~/") ? user_folder().string() + value.substr(1) : value;
}

}  // namespace caravan
