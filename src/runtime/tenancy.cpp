#include "runtime/tenancy.h"

#include "runtime/footprint.h"

namespace caravan {
namespace {

constexpr int kAmpleContext = 16384;
constexpr int kSharedPages = pages_for(32768);
constexpr int kPartLeftOver = 8;

Plan leaving_room(const ModelFacts& model, const Machine& machine, const Wishes& wishes, const Plan& alone) {
  const auto has_room = [](const Plan& plan) {
    return plan.bytes.total() <= plan.budget_bytes - plan.budget_bytes / kPartLeftOver;
  };
  const Plan modest = make_plan(model, machine, wishes, has_room);
  const bool is_enough = modest.capacity.context >= kAmpleContext && modest.mix == alone.mix && modest.on_disk.empty();
  return has_room(modest) && is_enough ? modest : alone;
}

void widen_cache(const ModelSpec& spec, Plan& plan, int sequences, uint64_t spare_bytes) {
  const Slice whole = Slice::whole(spec);
  for (int most = kSharedPages; most > 0; --most) {
    std::vector<int> pages = plan.capacity.pages;
    for (int& count : pages)
      count = std::max(count, static_cast<int>(std::min<int64_t>(most, int64_t{count} * sequences)));
    const uint64_t bytes = cache_bytes(spec, whole, plan.kv, pages);
    if (bytes - plan.bytes.cache > spare_bytes) continue;
    plan.capacity.pages = pages;
    plan.bytes.cache = bytes;
    return;
  }
}

}  // namespace

void settle_in(const ModelFacts& model, const Machine& machine, const Wishes& wishes, const Tenancy& tenancy,
               Plan& plan) {
  plan = leaving_room(model, machine, wishes, plan);
  const uint64_t spare = std::min(tenancy.claim(plan.bytes.total()), plan.budget_bytes - plan.bytes.total());
  widen_cache(model.spec, plan, wishes.options.concurrent, spare / 2);
}

}  // namespace caravan
