#include "runtime/cache_guard.h"

#include "base/pages.h"
#include "runtime/footprint.h"

namespace caravan {
namespace {

// Half of the least headroom, so that a plan which fills its budget can still be carried out.
constexpr uint64_t kSpareBytes = uint64_t{32} << 20;

}  // namespace

GrowthCheck guard_cache(const ModelSpec& spec, const Plan& plan, std::function<uint64_t()> free_bytes) {
  const std::optional<Slice> slice = cpu_slice(spec, plan);
  if (!slice) return {};
  return [spec, all = *slice, kv = plan.kv, whole = plan.bytes.cache, free_bytes = std::move(free_bytes)](
             std::span<const int> written, std::span<const int> wanted) {
    // With huge pages, one token's keys take a whole one in every layer. Without, each page takes its own bytes.
    const uint64_t before = cache_bytes(spec, all, kv, written, kHugePage);
    const uint64_t in_huge_pages =
        std::min(whole, cache_bytes(spec, all, kv, wanted, kHugePage)) - std::min(whole, before);
    const uint64_t in_small_pages = cache_bytes(spec, all, kv, wanted) - cache_bytes(spec, all, kv, written);
    return free_bytes() >= std::max(in_huge_pages, in_small_pages) + kSpareBytes;
  };
}

}  // namespace caravan
