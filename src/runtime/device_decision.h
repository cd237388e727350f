#pragma once

// Which GPUs are worth a trial, and which device wins. Pure functions of what the trials found.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/device_choice.h"

namespace caravan {

// Of weights in a timing: well beyond the caches of all but the largest processors.
inline constexpr uint64_t kTimedBytes = uint64_t{320} << 20;

// What is known of one device under one driver.
struct TrialRecord {
  enum class Check { none, passed, failed };

  Check check = Check::none;
  std::optional<Pace> pace;
  uint64_t room_bytes = 0;   // that the timing was allowed
  std::string fault;         // a clause: why the check failed, or the last trial did not end
  int setbacks = 0;          // trials in a row that crashed, hung or lost the device
  int64_t setback_time = 0;  // of the last, in seconds since 1970

  bool is_usable() const { return check == Check::passed && fault.empty(); }
  // A timing that was short of memory may have run from the caches.
  bool wants_timing(uint64_t room_now) const { return !pace || room_now > 2 * room_bytes; }
};

struct Candidate {
  vulkan::Gpu gpu;
  TrialRecord record;
};

// Those that the wish could end on, as places in `candidates`, the most promising first.
std::vector<size_t> contenders(const DeviceWish& wish, std::span<const Candidate> candidates);
// Whether a contender should be tried at time `now`. One that is asked for gets another chance, whatever its record.
bool is_due(const DeviceWish& wish, const TrialRecord& record, uint64_t room_bytes, int64_t now);
// `cpu` is needed under `auto` if any candidate is usable. Throws if a GPU was asked for and none can be used.
DeviceChoice decide(const DeviceWish& wish, std::span<const Candidate> candidates, const std::optional<Pace>& cpu);
// The same, when no GPU could be listed. `cause` is a clause.
DeviceChoice decide_without_gpus(const DeviceWish& wish, const std::string& cause);

}  // namespace caravan
