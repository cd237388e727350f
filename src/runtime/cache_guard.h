#pragma once

#include <cstdint>
#include <functional>

#include "engine/kv_store.h"
#include "runtime/plan.h"

namespace caravan {

// The plan's memory is not reserved, so other programs may take it. This lets the KV cache grow only while
// `free_bytes` says that there is room. A GPU's cache never grows.
GrowthCheck guard_cache(const ModelSpec& spec, const Plan& plan, std::function<uint64_t()> free_bytes);

}  // namespace caravan
