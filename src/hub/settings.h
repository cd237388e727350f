#pragma once

#include <initializer_list>
#include <string>

#include "base/file.h"

namespace caravan {

// HF_ENDPOINT or the public hub, with no slash at the end.
std::string hub_endpoint();
// The value of the first of `names` that is set and not empty.
std::string variable(std::initializer_list<const char*> names);
// Python's tools expand a leading ~ that no shell saw, as in a Dockerfile or an .env file.
Path path_or(const std::string& value, const Path& fallback);

// The variables that Hugging Face's own tools read.
struct HubSettings {
  std::string endpoint;
  Path cache;
  Path token_file;
  std::string certificates;  // a file of trusted authorities; empty for the system's
  bool offline = false;
  int reply_timeout_s = 0;  // for connecting, and for silence during a listing
  int stall_timeout_s = 0;  // for silence during a download

  static HubSettings from_environment();
  // Empty if there is none. Read only on demand, so that a bad token does not block a cached model.
  std::string token() const;
};

}  // namespace caravan
