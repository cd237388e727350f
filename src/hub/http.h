#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "base/error.h"
#include "hub/settings.h"

namespace caravan {

// A failure that says nothing about the model, and may pass: no connection, a broken one, an overloaded server.
class Unreachable : public Error {
 public:
  using Error::Error;
};

struct HttpReply {
  long status = 0;
  std::string host;                            // the one that gave this reply, after any redirects
  bool from_endpoint = false;                  // whether that is the hub itself
  std::map<std::string, std::string> headers;  // names in lower case

  bool succeeded() const { return status == 200 || status == 206; }
  std::string header(const std::string& name) const;  // empty if absent
};

struct HttpGet {
  std::string url;
  uint64_t first_byte = 0;
  int timeout_s = 0;  // the longest silence
  // Given each piece of a successful reply's body. May throw.
  std::function<void(const HttpReply&, std::string_view)> receive;
  uint64_t end_byte = 0;  // one past the last byte wanted; 0 for all
};

// Keeps its connections open between requests. Proxies come from the environment.
class HttpClient {
 public:
  explicit HttpClient(const HubSettings& settings);

  bool has_token() const { return !token_.empty(); }
  // Follows redirects, and sends the token to the endpoint's scheme, host and port alone.
  HttpReply get(const HttpGet& request);

 private:
  HttpReply get_once(const std::string& url, const HttpGet& request);

  std::unique_ptr<void, void (*)(void*)> curl_;
  std::string token_;
  std::string endpoint_origin_;
};

// Escapes everything but letters, digits, slashes and -._~
std::string escape_url_path(std::string_view path);
std::string unescape_url_path(std::string_view path);

}  // namespace caravan
