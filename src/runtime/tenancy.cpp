#include "runtime/tenancy.h"

namespace caravan {
namespace {

constexpr int kAmpleContext = 16384;
constexpr int kSharedPages = pages_for(32768);
constexpr int kPartLeftOver = 8;

int gpu_layers(const Plan& plan) { return plan.gpu ? plan.gpu->layers : 0; }

Plan leaving_room(const ModelFacts& model, const Machine& machine, const Wishes& wishes, const Plan& alone) {
  const auto has_room = [](const Plan& plan) {
    return plan.bytes.total() <= plan.budget_bytes - plan.budget_bytes / kPartLeftOver;
  };
  const Plan modest = make_plan(model, machine, wishes, has_room);
  const bool is_enough = modest.capacity.context >= kAmpleContext && modest.mix == alone.mix &&
                         modest.on_disk.empty() && modest.fits() && gpu_layers(modest) == gpu_layers(alone);
  return has_room(modest) && is_enough ? modest : alone;
}

void widen_cache(const ModelSpec& spec, Plan& plan, int sequences, Claim spare) {
  const std::vector<int> windows = cache_windows(spec);
  Plan wider = plan;
  for (int most = kSharedPages; most > 0; --most) {
    std::ranges::transform(plan.capacity.pages, windows, wider.capacity.pages.begin(), [&](int count, int window) {
      if (window == kRecurrent) return count;
      return std::max(count, static_cast<int>(std::min<int64_t>(most, int64_t{count} * sequences)));
    });
    size_caches_and_gpu(spec, wider);
    if (wider.bytes.cache + wider.bytes.gpu - plan.bytes.cache - plan.bytes.gpu > spare.memory) continue;
    if (wider.gpu && (!wider.gpu->fits() || wider.gpu->bytes.keys_and_values() > kMostGpuCacheBytes ||
                      wider.gpu->bytes.cache - plan.gpu->bytes.cache > spare.gpu)) {
      continue;
    }
    plan = std::move(wider);
    return;
  }
}

}  // namespace

void settle_in(const ModelFacts& model, const Machine& machine, const Wishes& wishes, const Tenancy& tenancy,
               Plan& plan) {
  plan = leaving_room(model, machine, wishes, plan);
  const Claim left = tenancy.claim({plan.bytes.total(), plan.gpu ? plan.gpu->bytes.on_device() : 0});
  const uint64_t spare = std::min(left.memory, plan.budget_bytes - plan.bytes.total());
  widen_cache(model.spec, plan, wishes.options.concurrent, {spare / 2, left.gpu / 2});
}

}  // namespace caravan
