#include "cluster/discovery.h"

#include <algorithm>
#include <map>

#include "base/stopwatch.h"
#include "cluster/archive.h"

namespace caravan {
namespace {

constexpr std::string_view kPurpose = "beacon";
// Wi-Fi drops broadcasts, and holds them back for devices that doze.
constexpr int kRounds = 4;
constexpr double kRoundSeconds = 0.12;

enum class Kind : uint8_t { question, answer };

Bytes with_signature(const Digest& secret, Bytes body) {
  const Digest signature = hmac_sha256(secret, body);
  body.insert(body.end(), signature.begin(), signature.end());
  return body;
}

// The fields after the kind, if the datagram is signed and of that kind.
std::optional<Unpacker> opened(const Digest& secret, std::span<const std::byte> datagram, Kind kind) {
  if (datagram.size() <= 2 * sizeof(Digest)) return std::nullopt;
  const std::span<const std::byte> body = datagram.first(datagram.size() - sizeof(Digest));
  if (!same_digest(hmac_sha256(secret, body), Unpacker(datagram.last(sizeof(Digest))).next<Digest>())) {
    return std::nullopt;
  }
  Unpacker fields(body);
  return fields.next<Kind>() == kind ? std::optional(fields) : std::nullopt;
}

}  // namespace

std::vector<Address> discover(const ClusterKey& key) {
  const Digest secret = key.derive(kPurpose);
  const Digest nonce = random_digest();
  const Bytes question = with_signature(secret, packed(Kind::question, nonce));
  const UdpSocket socket;
  std::map<Digest, Address> workers;
  for (int round = 0; round < kRounds; ++round) {
    for (const std::string& host : broadcast_hosts()) socket.send({host, kClusterPort}, question);
    for (const Stopwatch clock; clock.seconds() < kRoundSeconds;) {
      const auto datagram = socket.receive(kRoundSeconds - clock.seconds());
      std::optional<Unpacker> fields = datagram ? opened(secret, datagram->bytes, Kind::answer) : std::nullopt;
      if (!fields || fields->next<Digest>() != nonce) continue;
      Digest identity;
      Address address;
      (*fields)(identity, address.host, address.port);
      if (address.host.empty()) address.host = datagram->sender.host;
      // Of a worker's addresses the first to answer is kept, unless other workers could not reach it.
      Address& known = workers.try_emplace(identity, address).first->second;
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
  std::optional<Unpacker> fields = opened(secret_, question.bytes, Kind::question);
  if (!fields || (worker_.is_loopback() && !question.sender.is_loopback())) return;
  socket_.send(question.sender, with_signature(secret_, packed(Kind::answer, fields->next<Digest>(), identity_,
                                                               worker_.host, worker_.port)));
}

}  // namespace caravan
