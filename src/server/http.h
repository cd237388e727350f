#pragma once

#include <cstdint>
#include <exception>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace caravan {

struct HttpRequest {
  std::string method;                                        // HEAD is given as GET, and its answer loses the body
  std::string path;                                          // percent-decoded, without the query
  std::vector<std::pair<std::string, std::string>> headers;  // names in lower case
  std::string body;

  std::optional<std::string_view> header(std::string_view name) const {
    for (const auto& [known, value] : headers) {
      if (known == name) return value;
    }
    return std::nullopt;
  }
};

// The client has closed the connection, or has stopped reading for too long.
struct ClientGone : std::exception {};

// The answer to one request: whole, or as a stream that ends when the handler returns. Every connection has a thread of
// its own, so calls may block. Any may throw ClientGone.
class HttpResponse {
 public:
  virtual ~HttpResponse() = default;

  // Before `send` or `begin_stream`. Replaces one of that name. Bytes that a header cannot hold are escaped.
  virtual void add_header(std::string_view name, std::string_view value) = 0;
  virtual void send(int status, std::string_view content_type, std::string_view body) = 0;
  virtual void begin_stream(std::string_view content_type) = 0;
  virtual void write(std::string_view bytes) = 0;
  virtual bool is_streaming() const = 0;
  // Throws ClientGone if it is. Does not block.
  virtual void check_client() = 0;
  // Charges `bytes` more to this request until it ends. If they are too many, throws a Refusal that names `what`.
  virtual void hold_memory(uint64_t bytes, std::string_view what) = 0;
  // From now on the request may take memory that newcomers may not.
  virtual void note_under_way() = 0;
};

}  // namespace caravan
