#include "server/http_server.h"

#include <chrono>
#include <list>
#include <memory>
#include <thread>
#include <utility>

#include "base/encoding.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/stopwatch.h"
#include "base/thread.h"
#include "server/connection.h"
#include "server/request_parser.h"

namespace caravan {
namespace {

// Templates and grammars are held to half of this. It is too small for the kernel to give it a huge page.
constexpr size_t kStackBytes = size_t{1} << 20;
// After a request of this estimate, what it freed goes back to the system.
constexpr uint64_t kLargeRequestMemory = uint64_t{4} << 20;
constexpr std::chrono::milliseconds kRest{10};

}  // namespace

// One request and its answer.
class HttpServer::Exchange {
 public:
  enum class Sequel { next_request, linger, close };

  Exchange(HttpServer& server, Connection& connection, HttpHandler& handler)
      : server_(server),
        connection_(connection),
        handler_(handler),
        charge_(server.memory_),
        parser_(request_, server.limits_),
        response_(connection, charge_) {}

  Sequel run(bool has_seat, const Latch& stop) {
    Sequel sequel = Sequel::close;
    try {
      try {
        if (!read_head(stop)) return sequel;
        answer(has_seat, stop);
      } catch (const ClientGone&) {
        throw;
      } catch (const Refusal& refusal) {
        refuse(refusal.status, refusal.what());
      } catch (const std::exception& error) {
        refuse(500, error.what());
      }
      sequel = response_.framing.keeps_alive ? Sequel::next_request : Sequel::linger;
      record(response_.status());
    } catch (const ClientGone&) {
      note_ = "the client left";
      if (parser_.has_head()) record(kClientGoneStatus);
    }
    return sequel;
  }

  bool was_large() const { return charge_.estimate() >= kLargeRequestMemory; }

 private:
  // False if no request came.
  bool read_head(const Latch& stop) {
    std::string& input = connection_.input;
    const auto has_begun = [&] { return input.find_first_not_of("\r\n") != std::string::npos; };
    while (!has_begun()) {  // some clients send an empty line after a body
      input.clear();
      const double left = limits().idle_seconds - clock_.seconds();
      if (left <= 0 || !connection_.receive(left, &stop)) return false;
    }
    clock_ = {};
    while (true) {
      input.erase(0, parser_.put_head(input));
      if (parser_.has_head()) return true;
      receive_within(limits().head_seconds, clock_, "headers");
    }
  }

  void read_body() {
    if (!parser_.is_done() && parser_.awaits_continue()) connection_.transmit("HTTP/1.1 100 Continue\r\n\r\n");
    BodyCost cost;
    for (const Stopwatch clock;; receive_within(limits().body_seconds, clock, "body")) {
      const size_t known = request_.body.size();
      connection_.input.erase(0, parser_.put_body(connection_.input));
      response_.hold_memory(cost.of(std::string_view(request_.body).substr(known)), "its JSON");
      if (parser_.is_done()) return;
    }
  }

  void receive_within(double seconds, const Stopwatch& clock, std::string_view part) {
    if (clock.seconds() < seconds && connection_.receive(seconds - clock.seconds())) return;
    throw Refusal(408, fmt::format("the request's {} did not arrive within the limit of {} s", part, seconds));
  }

  void answer(bool has_seat, const Latch& stop) {
    response_.framing.is_http_1_0 = parser_.is_http_1_0();
    response_.framing.omits_body = request_.method == "HEAD";
    if (response_.framing.omits_body) request_.method = "GET";
    // In a crowd no connection is kept, so that idle ones cannot take every seat.
    const auto may_stay = [&] {
      return parser_.is_done() && parser_.keeps_alive() && has_seat && !stop.is_set() &&
             server_.connections_ <= limits().connections * 3 / 4;
    };
    response_.framing.keeps_alive = may_stay();
    handler_.screen(request_, response_);
    if (response_.status() != 0) return;
    if (!has_seat) {
      throw Refusal(429,
                    fmt::format("the server has its limit of {} connections; try again shortly", limits().connections));
    }
    read_body();
    response_.framing.keeps_alive = may_stay();
    handler_.answer(request_, response_);
    if (response_.status() == 0) fail("the request got no answer");
    response_.finish();
  }

  // An answer that has begun is left without its end, so that the client knows it to be cut short.
  void refuse(int status, std::string_view message) {
    note_ = message;
    std::string().swap(request_.body);
    response_.framing.keeps_alive = false;
    if (response_.status() != 0) return;
    if (status == 429) response_.add_header("Retry-After", "1");
    handler_.refuse(request_, response_, status, message);
  }

  void record(int status) {
    {
      const std::lock_guard lock(server_.counts_mutex_);
      ++server_.requests_by_status_[status];
    }
    const std::string method = response_.framing.omits_body ? "HEAD" : printable(request_.method, 16);
    log_line(status == 200 && handler_.is_poll(request_) ? Verbosity::verbose : Verbosity::normal,
             fmt::format("{} {} {} {} {:.3f} s{}{}", connection_.stream.peer(), method.empty() ? "-" : method,
                         request_.path.empty() ? "-" : printable(request_.path), status, clock_.seconds(),
                         note_.empty() ? "" : ": ", printable(note_, 300)));
  }

  const HttpLimits& limits() const { return connection_.limits; }

  HttpServer& server_;
  Connection& connection_;
  HttpHandler& handler_;
  RequestCharge charge_;  // outlives the body
  HttpRequest request_;
  RequestParser parser_;
  SocketResponse response_;
  Stopwatch clock_;
  std::string note_;  // for the log
};

void HttpServer::converse(const TcpStream& stream, HttpHandler& handler, const Latch& stop, bool has_seat) {
  HttpLimits limits = limits_;
  if (!has_seat) limits.idle_seconds = limits.head_seconds;
  Connection connection{stream, limits};
  try {
    Exchange::Sequel sequel = Exchange::Sequel::next_request;
    while (sequel == Exchange::Sequel::next_request) {
      auto exchange = std::make_unique<Exchange>(*this, connection, handler);
      sequel = exchange->run(has_seat, stop);
      const bool was_large = exchange->was_large();
      exchange.reset();
      if (was_large) release_freed_memory();
    }
    if (sequel == Exchange::Sequel::linger) connection.linger(stop);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the client has left, or the log cannot be written
  }
}

void HttpServer::run(TcpListener listener, HttpHandler& handler, const Latch& stop) {
  std::list<SizedThread> threads;
  // Destroyed first, so that the port is free while the threads are awaited.
  const TcpListener open = std::move(listener);
  while (std::optional<TcpStream> accepted = open.accept(stop)) {
    while (true) {
      threads.remove_if([](const SizedThread& thread) { return thread.has_ended(); });
      if (std::ssize(threads) < limits_.connections + limits_.refused_connections) break;
      if (stop.is_set()) return;
      std::this_thread::sleep_for(kRest);
    }
    // Only this thread adds to the count, so seats go in the order of arrival.
    const int seats = connections_ < limits_.connections ? 1 : 0;
    connections_ += seats;
    try {
      auto stream = std::make_shared<TcpStream>(std::move(*accepted));
      threads.emplace_back(kStackBytes, [this, stream = std::move(stream), &handler, &stop, seats]() mutable {
        converse(*stream, handler, stop, seats == 1);
        connections_ -= seats;
        stream.reset();
      });
    } catch (const std::exception& error) {
      connections_ -= seats;
      log_info("dropped a connection: {}", error.what());
    }
  }
}

std::map<int, uint64_t> HttpServer::requests_by_status() const {
  const std::lock_guard lock(counts_mutex_);
  return requests_by_status_;
}

}  // namespace caravan
