#include "cluster/secure_sockets.h"

#include <zmq.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <thread>

#include "base/stopwatch.h"

namespace caravan {
namespace {

constexpr int kHandshakeMs = 5000;
// Long enough for a farewell to leave.
constexpr int kLingerMs = 100;
// Frames that take longer are waiting for the link, and not for a core.
constexpr double kMostLeavingSeconds = 0.0005;

// Those that ZeroMQ's I/O thread has yet to encrypt.
std::atomic<int> unsent_frames = 0;

void free_frame(void* data, void* /*hint*/) {
  --unsent_frames;
  delete[] static_cast<std::byte*>(data);
}

[[noreturn]] void fail_setting_up() { fail("ZeroMQ could not make a socket: {}", zmq_strerror(zmq_errno())); }

template <class Value>
void set(const Socket& socket, int option, const Value& value) {
  if (zmq_setsockopt(socket.get(), option, &value, sizeof value) != 0) fail_setting_up();
}

Digest public_key_of(const Digest& secret) {
  char secret_text[41];
  char public_text[41];
  zmq_z85_encode(secret_text, reinterpret_cast<const uint8_t*>(secret.data()), secret.size());
  Digest key;
  if (zmq_curve_public(public_text, secret_text) != 0) fail_setting_up();
  zmq_z85_decode(reinterpret_cast<uint8_t*>(key.data()), public_text);
  return key;
}

class Part {
 public:
  Part() { zmq_msg_init(&message_); }
  Part(const Part&) = delete;
  Part& operator=(const Part&) = delete;
  ~Part() { zmq_msg_close(&message_); }

  bool receive(void* socket) {
    int size = 0;
    do {
      size = zmq_msg_recv(&message_, socket, ZMQ_DONTWAIT);
    } while (size < 0 && zmq_errno() == EINTR);
    return size >= 0;
  }
  bool has_more() const { return zmq_msg_more(&message_) != 0; }
  std::span<const std::byte> bytes() {
    return {static_cast<std::byte*>(zmq_msg_data(&message_)), zmq_msg_size(&message_)};
  }
  std::string text() { return {static_cast<char*>(zmq_msg_data(&message_)), zmq_msg_size(&message_)}; }
  std::string host() const {
    const char* host = zmq_msg_gets(&message_, "Peer-Address");
    return host == nullptr ? "" : host;
  }

 private:
  zmq_msg_t message_{};
};

std::vector<std::string> receive_parts(void* socket) {
  std::vector<std::string> parts;
  for (Part part; part.receive(socket);) {
    parts.push_back(part.text());
    if (!part.has_more()) break;
  }
  return parts;
}

bool send_part(void* socket, const void* data, size_t size, int flags) {
  int sent = 0;
  do {
    sent = zmq_send(socket, data, size, flags | ZMQ_DONTWAIT);
  } while (sent < 0 && zmq_errno() == EINTR);
  return sent >= 0;
}

// An event with nobody to take it would block ZeroMQ's only I/O thread.
int close_monitored(void* socket) {
  zmq_socket_monitor(socket, nullptr, 0);
  return zmq_close(socket);
}

int end_context(void* context) {
  while (zmq_ctx_term(context) != 0 && zmq_errno() == EINTR) {
  }
  return 0;
}

}  // namespace

void Call::update_stage() {
  for (std::vector<std::string> event; !(event = receive_parts(monitor.get())).empty();) {
    uint16_t kind = 0;
    std::memcpy(&kind, event[0].data(), sizeof kind);
    if (kind == ZMQ_EVENT_CONNECTED) {
      stage = Stage::connected;
    } else if (kind == ZMQ_EVENT_HANDSHAKE_SUCCEEDED) {
      stage = Stage::secured;
    } else if (stage < Stage::refused) {
      stage = stage == Stage::dialling ? Stage::refused : stage == Stage::connected ? Stage::rejected : Stage::closed;
    }
  }
}

SecureSockets::SecureSockets(const ClusterKey& key)
    : context_(zmq_ctx_new(), end_context), worker_secret_(key.derive("worker")), caller_secret_(key.derive("caller")) {
  if (!context_) fail_setting_up();
  if (zmq_has("curve") == 0)
    fail("This ZeroMQ was built without CURVE, so it cannot encrypt. Install your system's own.");
}

Socket SecureSockets::open(int type) {
  Socket socket(zmq_socket(context_.get(), type), zmq_close);
  if (!socket) fail_setting_up();
  set(socket, ZMQ_LINGER, kLingerMs);
  // The protocol itself keeps few messages in flight, and a limit would drop them.
  set(socket, ZMQ_SNDHWM, 0);
  set(socket, ZMQ_RCVHWM, 0);
  set(socket, ZMQ_HANDSHAKE_IVL, kHandshakeMs);
  set(socket, ZMQ_MAXMSGSIZE, static_cast<int64_t>(kLargestFrame + 1024));
  return socket;
}

Socket SecureSockets::listen(Address& address) {
  // CURVE admits any caller that knows the worker's public key, unless something answers here.
  key_checker_ = open(ZMQ_REP);
  if (zmq_bind(key_checker_.get(), "inproc://zeromq.zap.01") != 0) fail_setting_up();
  Socket socket = open(ZMQ_ROUTER);
  set(socket, ZMQ_CURVE_SERVER, 1);
  set(socket, ZMQ_CURVE_SECRETKEY, worker_secret_);
  set(socket, ZMQ_ZAP_DOMAIN, 'c');
  set(socket, ZMQ_ROUTER_MANDATORY, 1);
  set(socket, ZMQ_IPV6, address.host.find(':') == std::string::npos ? 0 : 1);
  // Connections to a root that slept or was cut off would otherwise stay for good.
  set(socket, ZMQ_TCP_KEEPALIVE, 1);
  if (zmq_bind(socket.get(), ("tcp://" + address.text()).c_str()) != 0) {
    const char* advice = zmq_errno() == EADDRINUSE ? "; stop the other worker, or choose another --port" : "";
    fail("cannot listen on {}: {}{}", address.text(), zmq_strerror(zmq_errno()), advice);
  }
  char endpoint[256] = {};
  size_t size = sizeof endpoint;
  zmq_getsockopt(socket.get(), ZMQ_LAST_ENDPOINT, endpoint, &size);
  address.port = std::stoi(std::strrchr(endpoint, ':') + 1);
  return socket;
}

Call SecureSockets::call(const Address& address) {
  Call call{open(ZMQ_PAIR), {open(ZMQ_DEALER).release(), close_monitored}};
  set(call.socket, ZMQ_CURVE_SERVERKEY, public_key_of(worker_secret_));
  set(call.socket, ZMQ_CURVE_PUBLICKEY, public_key_of(caller_secret_));
  set(call.socket, ZMQ_CURVE_SECRETKEY, caller_secret_);
  // A new connection could lose messages in between.
  set(call.socket, ZMQ_RECONNECT_IVL, -1);
  set(call.socket, ZMQ_IPV6, address.host.find(':') == std::string::npos ? 0 : 1);
  const std::string monitor = fmt::format("inproc://call-{}", ++calls_);
  constexpr int kEvents =
      ZMQ_EVENT_CONNECTED | ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_CLOSED | ZMQ_EVENT_DISCONNECTED;
  if (zmq_socket_monitor(call.socket.get(), monitor.c_str(), kEvents) != 0 ||
      zmq_connect(call.monitor.get(), monitor.c_str()) != 0) {
    fail_setting_up();
  }
  if (zmq_connect(call.socket.get(), ("tcp://" + address.text()).c_str()) != 0) call.stage = Stage::refused;
  return call;
}

// ZeroMQ's authentication protocol (ZAP): the seventh part of a request is the caller's public key.
void SecureSockets::answer_key_checks() {
  const Digest expected = public_key_of(caller_secret_);
  for (std::vector<std::string> request; !(request = receive_parts(key_checker_.get())).empty();) {
    request.resize(7);
    Digest given{};
    if (request[6].size() == given.size()) std::memcpy(given.data(), request[6].data(), given.size());
    const bool is_known = request[5] == "CURVE" && same_digest(given, expected);
    const std::string reply[] = {"1.0", request[1], is_known ? "200" : "400", "", "", ""};
    for (const std::string& part : reply) {
      send_part(key_checker_.get(), part.data(), part.size(), &part == std::end(reply) - 1 ? 0 : ZMQ_SNDMORE);
    }
  }
}

void SecureSockets::wait(std::span<void* const> sockets, double seconds) {
  std::vector<zmq_pollitem_t> items;
  items.reserve(sockets.size() + 1);
  for (void* socket : sockets) items.push_back({socket, 0, ZMQ_POLLIN, 0});
  if (key_checker_) items.push_back({key_checker_.get(), 0, ZMQ_POLLIN, 0});
  zmq_poll(items.data(), static_cast<int>(items.size()), static_cast<long>(seconds * 1000));
  if (key_checker_ && items.back().revents != 0) answer_key_checks();
}

bool send_frame(void* socket, const std::string& route, std::byte kind, std::span<const std::byte> bytes) {
  if (!route.empty() && !send_part(socket, route.data(), route.size(), ZMQ_SNDMORE)) return false;
  zmq_msg_t message;
  auto* data = new std::byte[bytes.size() + 1];
  std::ranges::copy(bytes, data);
  data[bytes.size()] = kind;
  // Counted once it is written and until it is freed, so that ThreadSanitizer sees it change hands.
  ++unsent_frames;
  if (zmq_msg_init_data(&message, data, bytes.size() + 1, free_frame, nullptr) != 0) {
    free_frame(data, nullptr);
    throw std::bad_alloc();
  }
  int sent = 0;
  do {
    sent = zmq_msg_send(&message, socket, ZMQ_DONTWAIT);
  } while (sent < 0 && zmq_errno() == EINTR);
  if (sent < 0) zmq_msg_close(&message);
  return sent >= 0;
}

void let_frames_leave() {
  // To be woken by the I/O thread would take its core away before it has written the frame.
  for (const Stopwatch clock; unsent_frames > 0 && clock.seconds() < kMostLeavingSeconds;) std::this_thread::yield();
}

std::optional<Frame> receive_frame(void* socket, bool is_listener) {
  Part part;
  if (!part.receive(socket)) return std::nullopt;
  Frame frame;
  if (is_listener) frame.route = part.text();
  while (part.has_more() && part.receive(socket)) {
  }
  if (is_listener) frame.host = part.host();
  frame.bytes.assign(part.bytes().begin(), part.bytes().end());
  return frame;
}

}  // namespace caravan
