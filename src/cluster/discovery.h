#pragma once

// A root broadcasts a question, and the workers that hold its key answer. Both are signed, and an answer repeats the
// question's nonce, so a device without the key learns nothing and can forge nothing.

#include <atomic>
#include <thread>
#include <vector>

#include "base/network.h"
#include "cluster/key.h"

namespace caravan {

// TCP for a worker unless it says otherwise, and always UDP for beacons.
inline constexpr int kClusterPort = 8484;

// One address for each worker, in order.
std::vector<Address> discover(const ClusterKey& key);

// Answers for a worker, from a thread of its own.
class Beacon {
 public:
  // `worker` is where it listens; with no host, on every interface.
  Beacon(const ClusterKey& key, Address worker);
  ~Beacon();

 private:
  void answer(const UdpSocket::Datagram& question) const;

  const Digest secret_;
  const Digest identity_ = random_digest();
  const Address worker_;
  const UdpSocket socket_{kClusterPort};
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace caravan
