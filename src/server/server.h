#pragma once

#include <string>
#include <vector>

#include "runtime/host.h"

namespace caravan {

struct ServerOptions {
  std::string host = "127.0.0.1";
  int port = 8080;      // 0 takes a free one
  std::string api_key;  // if empty, CARAVAN_API_KEY is read
  bool allows_no_key = false;
  std::vector<std::string> allowed_origins;
  std::vector<std::string> allowed_hosts;
};

// Checks the options and binds before it loads anything. Returns after SIGTERM, once the running requests have ended.
void run_server(const ServerOptions& options, HostOptions host_options);

}  // namespace caravan
