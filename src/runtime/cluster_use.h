#pragma once

#include <cstdint>
#include <string>

namespace caravan {

// The plan that a cluster now follows.
struct ClusterUse {
  std::string split;
  size_t nodes = 0;
  double predicted_decode_tps = 0;
  double predicted_prefill_tps = 0;
};

// The root's messages so far, without what encryption and TCP add.
struct Traffic {
  uint64_t sent_bytes = 0;
  uint64_t received_bytes = 0;
  double seconds = 0;  // spent sending, and waiting for others

  Traffic operator-(const Traffic& earlier) const {
    return {sent_bytes - earlier.sent_bytes, received_bytes - earlier.received_bytes, seconds - earlier.seconds};
  }
};

}  // namespace caravan
