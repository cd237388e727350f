#pragma once

// ZeroMQ's sockets, encrypted with CURVE under key pairs that come from the cluster key.

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/network.h"
#include "cluster/key.h"
#include "cluster/transport.h"

namespace caravan {

// A larger one ends the connection, so a stranger cannot make a worker allocate more.
inline constexpr size_t kLargestFrame = size_t{256} << 10;

using Socket = std::unique_ptr<void, int (*)(void*)>;

struct Frame {
  std::string route;  // on a listener: which connection it came by
  std::string host;   // on a listener: that connection's other end
  Bytes bytes;
};

// How far a call has got.
enum class Stage { dialling, connected, secured, refused, rejected, closed };

struct Call {
  Socket monitor;
  Socket socket;  // closes first, and stops its monitor as it does
  Stage stage = Stage::dialling;

  void update_stage();
};

// Must outlive its sockets. Neither it nor they are for two threads at once.
class SecureSockets {
 public:
  explicit SecureSockets(const ClusterKey& key);

  // Sets the port that was taken.
  Socket listen(Address& address);
  // Connects in the background, and only once. The host must be a number.
  Call call(const Address& address);

  // Waits until one of `sockets` has a frame, and meanwhile checks the keys of those who connect.
  void wait(std::span<void* const> sockets, double seconds);

 private:
  Socket open(int type);
  void answer_key_checks();

  std::unique_ptr<void, int (*)(void*)> context_;
  const Digest worker_secret_;
  const Digest caller_secret_;
  Socket key_checker_{nullptr, nullptr};
  int calls_ = 0;
};

// A frame is its bytes and then its kind. `route` is empty but on a listener. False if the connection is gone.
bool send_frame(void* socket, const std::string& route, std::byte kind, std::span<const std::byte> bytes);
// Call it before computing. Where every core computes, the I/O thread would wait for milliseconds, and the peers with
// it.
void let_frames_leave();
// Never waits.
std::optional<Frame> receive_frame(void* socket, bool is_listener);

}  // namespace caravan
