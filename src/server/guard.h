#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/http.h"
#include "server/server.h"

namespace caravan {

// Who may use the server. Each check throws Refusal, naming the way out.
class Guard {
 public:
  // `is_local` says that only loopback addresses are listened on. Throws if the options are unsafe or malformed.
  Guard(const ServerOptions& options, bool is_local);

  // A page can point a name of its own at this machine, and the browser then takes the server for part of that page.
  void check_host(const HttpRequest& request) const;
  // Any page can make the browser send a request here.
  void check_origin(const HttpRequest& request) const;
  void check_key(const HttpRequest& request) const;

  bool has_key() const { return !key_.empty(); }

 private:
  bool is_key(std::string_view given) const;

  bool is_local_;
  std::string key_;
  std::vector<std::string> hosts_;    // in lower case, without ports
  std::vector<std::string> origins_;  // as browsers write them
};

}  // namespace caravan
