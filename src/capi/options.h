#pragma once

#include "runtime/host.h"

namespace caravan::capi {

// From caravan_load's JSON, which may be null. Throws, naming an option that is wrong or unknown.
HostOptions read_options(const char* json);
// The same for caravan_embed's.
bool asks_to_truncate(const char* json);

}  // namespace caravan::capi
