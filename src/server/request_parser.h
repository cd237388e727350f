#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "base/error.h"
#include "server/http.h"
#include "server/http_limits.h"

namespace caravan {

// A request that is answered with `status` before it has been read to its end.
class Refusal : public Error {
 public:
  Refusal(int code, const std::string& message) : Error(message), status(code) {}

  int status;
};

// Reads one request from bytes that arrive in any pieces. It keeps Boost.Beast, which is slow to compile, in one file.
class RequestParser {
 public:
  // Fills `request`, as far as it gets.
  RequestParser(HttpRequest& request, const HttpLimits& limits);
  ~RequestParser();

  // Each returns how many of `bytes` it used; the rest must be given again with what follows. Both throw Refusal.
  size_t put_head(std::string_view bytes);
  size_t put_body(std::string_view bytes);
  bool has_head() const;
  bool is_done() const;

  bool is_http_1_0() const;
  // These need the head.
  bool keeps_alive() const;
  bool awaits_continue() const;

 private:
  class Parser;
  std::unique_ptr<Parser> parser_;
};

}  // namespace caravan
