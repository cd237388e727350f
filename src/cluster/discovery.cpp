#include "cluster/discovery.h"

#include <algorithm>
#include <map>

#include "base/stopwatch.h"
#include "cluster/beacon_messages.h"

namespace caravan {
namespace {

constexpr std::string_view kPurpose = "beacon";
// Wi-Fi drops broadcasts, and holds them back for devices that doze.
constexpr int kRounds = 4;
constexpr double kRoundSeconds = 0.12;

}  // namespace

std::vector<Address> discover(const ClusterKey& key) {
  const Digest secret = key.derive(kPurpose);
  const Digest nonce = random_digest();
  const Bytes question = signed_question(secret, nonce);
  const UdpSocket socket;
  std::map<Digest, Address> workers;
  for (int round = 0; round < kRounds; ++round) {
    for (const std::string& host : broadcast_hosts()) socket.send({host, kClusterPort}, question);
    for (const Stopwatch clock; clock.seconds() < kRoundSeconds;) {
      const auto datagram = socket.receive(kRoundSeconds - clock.seconds());
      std::optional<BeaconAnswer> answer = datagram ? read_answer(secret, datagram->bytes) : std::nullopt;
      if (!answer || answer->nonce != nonce) continue;
      Address& address = answer->address;
      if (address.host.empty()) address.host = datagram->sender.host;
      // Of a worker's addresses the first to answer is kept, unless other workers could not reach it.
      Address& known = workers.try_emplace(answer->identity, address).first->second;
      if (known.is_loopback()) known = address;
    }
  }
  std::vector<Address> addresses;
  addresses.reserve(workers.size());
  for (const auto& [identity, address] : workers) addresses.push_back(address);
  std::ranges::sort(addresses, {}, [](const Address& address) { return std::pair(address.host, address.port); });
  return addresses;
}

Beacon::Beacon(const ClusterKey& key, Address worker)
    : secret_(key.derive(kPurpose)), worker_(std::move(worker)), thread_([this] {
        while (!stopping_) {
          if (const auto question = socket_.receive(0.5)) answer(*question);
        }
      }) {}

Beacon::~Beacon() {
  stopping_ = true;
  thread_.join();
}

void Beacon::answer(const UdpSocket::Datagram& question) const {
  const std::optional<Digest> nonce = read_question(secret_, question.bytes);
  if (!nonce || (worker_.is_loopback() && !question.sender.is_loopback())) return;
  socket_.send(question.sender, signed_answer(secret_, {*nonce, identity_, worker_}));
}

}  // namespace caravan
