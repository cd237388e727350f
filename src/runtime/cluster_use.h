#pragma once

#include <cstdint>
#include <string>

namespace caravan {

// One device's part in a model.
struct DeviceUse {
  std::string name;
  std::string address;  // empty for this machine
  std::string device;   // "cpu (AMD EPYC, avx2, 2 threads)"
  std::string share;    // "layers 1 to 8", "45% of the weights"
  uint64_t planned_bytes = 0;
  uint64_t budget_bytes = 0;
  double bytes_per_second = 0;  // 0 if it was not measured
  double latency_seconds = 0;
};

// What a model, with any draft model, holds on this machine's GPU.
struct GpuUse {
  int layers = 0;
  uint64_t bytes = 0;
  bool is_whole = false;
  bool shares_memory = false;
};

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
