#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <string_view>

#include "base/latch.h"
#include "base/tcp.h"
#include "server/http.h"
#include "server/http_limits.h"
#include "server/request_memory.h"

namespace caravan {

// What a server does with requests. Called from many threads at once.
class HttpHandler {
 public:
  virtual ~HttpHandler() = default;

  // Before the body is read. It may add headers, or answer, or throw Refusal.
  virtual void screen(const HttpRequest& head, HttpResponse& response) = 0;
  virtual void answer(const HttpRequest& request, HttpResponse& response) = 0;
  // `request` may be incomplete, or empty.
  virtual void refuse(const HttpRequest& request, HttpResponse& response, int status, std::string_view message) = 0;
  // Whether a request is so routine that only --verbose logs its success.
  virtual bool is_poll(const HttpRequest& request) const = 0;
};

// Counts a request whose client left before the end of the answer, as nginx does.
inline constexpr int kClientGoneStatus = 499;

// HTTP/1.1, with a thread for each connection.
class HttpServer {
 public:
  explicit HttpServer(const HttpLimits& limits) : limits_(limits) {}

  // Once `stop` is set, closes the listener and idle connections, and returns when the others have been answered.
  void run(TcpListener listener, HttpHandler& handler, const Latch& stop);
  // Answers one connection's requests on this thread. One without a seat is told that there are too many.
  void converse(const TcpStream& stream, HttpHandler& handler, const Latch& stop, bool has_seat = true);

  int connections() const { return connections_; }
  uint64_t request_memory() const { return memory_.held(); }
  std::map<int, uint64_t> requests_by_status() const;

 private:
  class Exchange;

  const HttpLimits limits_;
  RequestMemory memory_;
  std::atomic<int> connections_ = 0;  // without those that are being refused
  mutable std::mutex counts_mutex_;
  std::map<int, uint64_t> requests_by_status_;
};

}  // namespace caravan
