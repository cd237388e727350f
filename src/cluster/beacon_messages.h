#pragma once

#include <optional>

#include "base/network.h"
#include "cluster/digest.h"
#include "cluster/transport.h"

namespace caravan {

struct BeaconAnswer {
  Digest nonce{};  // the question's
  Digest identity{};
  Address address;
};

Bytes signed_question(const Digest& secret, const Digest& nonce);
Bytes signed_answer(const Digest& secret, const BeaconAnswer& answer);

// Anyone on the network can send a datagram. Both are empty unless it is signed, whole and of that kind.
std::optional<Digest> read_question(const Digest& secret, std::span<const std::byte> datagram);
std::optional<BeaconAnswer> read_answer(const Digest& secret, std::span<const std::byte> datagram);

}  // namespace caravan
