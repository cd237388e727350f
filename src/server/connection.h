#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/tcp.h"
#include "server/http.h"
#include "server/http_limits.h"
#include "server/request_memory.h"

namespace caravan {

// A client's socket, and the bytes from it that no request has used yet.
struct Connection {
  const TcpStream& stream;
  const HttpLimits& limits;
  std::string input;

  // Adds to `input`. False after `seconds`, or once `stop` is set. Throws ClientGone.
  bool receive(double seconds, const Latch* stop = nullptr);
  // Throws ClientGone.
  void transmit(std::string_view bytes) const;
  // Closing a socket with unread bytes resets it, and the client may then lose the answer. This reads them first.
  void linger(const Latch& stop);
};

// One answer on a connection.
class SocketResponse : public HttpResponse {
 public:
  // What the request asks of its answer's form.
  struct Framing {
    bool omits_body = false;
    bool is_http_1_0 = false;
    bool keeps_alive = false;
  };

  SocketResponse(Connection& connection, RequestCharge& charge) : connection_(connection), charge_(charge) {}

  void add_header(std::string_view name, std::string_view value) override;
  void send(int status, std::string_view content_type, std::string_view body) override;
  void begin_stream(std::string_view content_type) override;
  void write(std::string_view bytes) override;
  bool is_streaming() const override { return is_streaming_; }
  void check_client() override;
  void hold_memory(uint64_t bytes, std::string_view what) override;
  void note_under_way() override { is_under_way_ = true; }

  // Ends a stream, if this is one.
  void finish();
  // 0 until the answer has begun.
  int status() const { return status_; }

  Framing framing;

 private:
  std::string make_head(int status, std::string_view content_type);

  Connection& connection_;
  RequestCharge& charge_;
  std::vector<std::pair<std::string, std::string>> headers_;
  int status_ = 0;
  bool is_streaming_ = false;
  bool is_under_way_ = false;
};

}  // namespace caravan
