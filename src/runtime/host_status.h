#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "runtime/cluster_use.h"

namespace caravan {

// Since the start. They only grow.
struct Totals {
  uint64_t prompt_tokens = 0;  // of the sequences that gave a result
  uint64_t reused_tokens = 0;  // of those, from the cache
  uint64_t generated_tokens = 0;
  uint64_t finished_sequences = 0;
  uint64_t cancelled_sequences = 0;
  uint64_t failed_sequences = 0;
  uint64_t preemptions = 0;
  uint64_t refused_requests = 0;  // for a full queue
  uint64_t loads = 0;
  uint64_t unloads = 0;
  double first_token_seconds = 0;  // summed over `first_tokens` sequences, with their time in the queue
  uint64_t first_tokens = 0;
};

struct ModelStatus {
  std::string name;
  bool is_loading = false;  // the rest is then empty
  std::string type;         // "q8_0"
  int context = 0;
  uint64_t planned_bytes = 0;  // on this machine
  GpuUse gpu;
  std::string device_reason;
  std::optional<double> seconds_until_unloaded;  // if it stays idle; empty if it is kept
  int running = 0;                               // sequences
  PageCounts pages;

  // Over the latest few seconds of work.
  double decode_tps = 0;
  double prefill_tps = 0;
  double compute_seconds = 0;  // of a step
  double transfer_seconds = 0;

  std::string split = "none";
  std::vector<DeviceUse> devices;  // this machine first
};

struct HostStatus {
  DeviceUse machine;  // with the bytes that all loaded models plan on
  int running = 0;    // sequences
  int waiting = 0;    // requests that have no sequence running
  Totals totals;
  std::vector<ModelStatus> models;
};

}  // namespace caravan
