#pragma once

#include <string>

#include "base/file.h"

namespace caravan {

// HF_ENDPOINT or the public hub, with no slash at the end.
std::string hub_endpoint();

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
