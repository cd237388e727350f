#pragma once

#include "runtime/host_state.h"

// Loads a host's models, one at a time and in the order asked for, and unloads those that are idle or in the way.

namespace caravan {

// Before the threads start. Throws as LoadedModel does.
void load_first_model(HostState& host);
// The keeper's thread.
void keep_models(HostState& host);

// These two need the host's lock.
std::shared_ptr<Resident> queue_for_loading(HostState& host, const OfferedModel& model);
uint64_t claimed_bytes(const HostState& host);

}  // namespace caravan
