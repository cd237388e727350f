#include "server/connection.h"

#include <fmt/core.h>

#include <cassert>

#include "base/encoding.h"
#include "base/size.h"
#include "base/stopwatch.h"
#include "server/request_parser.h"

namespace caravan {
namespace {

constexpr size_t kReadBytes = size_t{16} << 10;
constexpr size_t kLargestJoinedBody = size_t{16} << 10;
constexpr double kQuietSeconds = 2;

// The reason is optional, and only people read it.
std::string_view reason_for(int status) {
  constexpr std::pair<int, std::string_view> kReasons[] = {
      {200, "OK"},
      {204, "No Content"},
      {400, "Bad Request"},
      {401, "Unauthorized"},
      {403, "Forbidden"},
      {404, "Not Found"},
      {405, "Method Not Allowed"},
      {408, "Request Timeout"},
      {413, "Content Too Large"},
      {415, "Unsupported Media Type"},
      {417, "Expectation Failed"},
      {429, "Too Many Requests"},
      {431, "Request Header Fields Too Large"},
      {500, "Internal Server Error"},
      {503, "Service Unavailable"},
  };
  for (const auto& [known, reason] : kReasons) {
    if (known == status) return reason;
  }
  return "";
}

std::string fit_for_header(std::string_view text) {
  std::string result;
  for (const unsigned char byte : text) {
    result += byte >= ' ' && byte <= '~' ? std::string(1, static_cast<char>(byte)) : fmt::format("%{:02X}", byte);
  }
  return result;
}

}  // namespace

bool Connection::receive(double seconds, const Latch* stop) {
  char bytes[kReadBytes];
  const std::optional<size_t> count = stream.read(bytes, seconds, stop);
  if (count == size_t{0}) throw ClientGone();
  input.append(bytes, count.value_or(0));
  return count.has_value();
}

void Connection::transmit(std::string_view bytes) const {
  if (!stream.write(bytes, limits.stall_seconds)) throw ClientGone();
}

void Connection::linger(const Latch& stop) {
  stream.end_writing();
  for (const Stopwatch clock; clock.seconds() < limits.body_seconds && receive(kQuietSeconds, &stop);) input.clear();
}

void SocketResponse::add_header(std::string_view name, std::string_view value) {
  std::erase_if(headers_, [&](const auto& header) { return to_lower(header.first) == to_lower(name); });
  headers_.emplace_back(fit_for_header(name), fit_for_header(value));
}

std::string SocketResponse::make_head(int status, std::string_view content_type) {
  assert(status_ == 0);
  status_ = status;
  if (!content_type.empty()) add_header("Content-Type", content_type);
  add_header("X-Content-Type-Options", "nosniff");
  add_header("Cache-Control", "no-cache");
  add_header("Connection", framing.keeps_alive ? "keep-alive" : "close");
  std::string head = fmt::format("HTTP/1.1 {} {}\r\n", status, reason_for(status));
  for (const auto& [name, value] : headers_) head += fmt::format("{}: {}\r\n", name, value);
  return head + "\r\n";
}

void SocketResponse::send(int status, std::string_view content_type, std::string_view body) {
  if (status != 204) add_header("Content-Length", std::to_string(body.size()));
  std::string head = make_head(status, content_type);
  if (framing.omits_body) body = {};
  if (body.size() <= kLargestJoinedBody) head += std::exchange(body, {});
  connection_.transmit(head);
  connection_.transmit(body);
}

void SocketResponse::begin_stream(std::string_view content_type) {
  if (framing.is_http_1_0) {
    framing.keeps_alive = false;  // it has no chunks, so only closing can mark the end
  } else {
    add_header("Transfer-Encoding", "chunked");
  }
  add_header("X-Accel-Buffering", "no");  // or nginx would gather the stream
  is_streaming_ = true;
  connection_.transmit(make_head(200, content_type));
}

void SocketResponse::write(std::string_view bytes) {
  assert(is_streaming_);
  if (bytes.empty() || framing.omits_body) return;
  if (framing.is_http_1_0) return connection_.transmit(bytes);
  connection_.transmit(fmt::format("{:x}\r\n{}\r\n", bytes.size(), bytes));
}

void SocketResponse::finish() {
  if (is_streaming_ && !framing.is_http_1_0 && !framing.omits_body) connection_.transmit("0\r\n\r\n");
}

void SocketResponse::hold_memory(uint64_t bytes, std::string_view what) {
  const HttpLimits& limits = connection_.limits;
  charge_.add(bytes);
  if (charge_.estimate() > limits.one_request_memory) {
    throw Refusal(413, fmt::format("with {}, this request would take over the limit of {} of memory; split it", what,
                                   format_size(limits.one_request_memory)));
  }
  if (charge_.take(limits.all_requests_memory + (is_under_way_ ? limits.answers_headroom : 0))) return;
  throw Refusal(429, fmt::format("the server's memory for requests, {}, is full; try again shortly",
                                 format_size(limits.all_requests_memory)));
}

// The end of a connection shows only after the bytes before it, which may be the next request.
void SocketResponse::check_client() {
  while (connection_.input.size() < connection_.limits.head_bytes && connection_.receive(0)) {
  }
}

}  // namespace caravan
