#include "runtime/keeper.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "runtime/runner.h"
#include "runtime/tenancy.h"

namespace caravan {
namespace {

using Lock = std::unique_lock<std::mutex>;

constexpr double kLongestSleep = 3600;
constexpr uint64_t kWholeBudget = UINT64_MAX / 2;

void unload(HostState& host, Lock& lock, std::shared_ptr<Resident> model, std::string_view why) {
  model->stage = Resident::Stage::gone;
  host.residents.remove(model);
  ++host.totals.unloads;
  std::shared_ptr<Runner> runner = std::move(model->runner);
  lock.unlock();
  log_info("Unloading {} {}.", model->offered.name, why);
  runner.reset();
  model.reset();
  release_freed_memory();
  lock.lock();
}

// Idle models go first, and of those the one that has been idle for longest.
std::shared_ptr<Resident> least_needed(const HostState& host, bool on_gpu_alone = false) {
  const auto rank = [](const Resident& model) {
    return std::tuple(model.orders.empty(), model.is_leaving, model.idle.seconds());
  };
  std::shared_ptr<Resident> least;
  for (const auto& model : host.residents) {
    if (on_gpu_alone && model->gpu_bytes == 0) continue;
    if (model->stage == Resident::Stage::ready && (!least || rank(*model) > rank(*least))) least = model;
  }
  return least;
}

uint64_t claimed_gpu_bytes(const HostState& host) {
  uint64_t bytes = 0;
  for (const auto& model : host.residents) bytes += model->gpu_bytes;
  return bytes;
}

// A busy model takes no new orders meanwhile, so nobody waits for good. Returns what is left over.
Claim make_room(HostState& host, const Resident& newcomer, Claim wanted) {
  Lock lock(host.mutex);
  const Claim budget{host.machine.budget_bytes, host.devices.gpu ? gpu_budget(*host.devices.gpu) : 0};
  const auto lacks_memory = [&] { return claimed_bytes(host) + wanted.memory > budget.memory; };
  while (lacks_memory() || (wanted.gpu > 0 && claimed_gpu_bytes(host) + wanted.gpu > budget.gpu)) {
    const std::shared_ptr<Resident> model = least_needed(host, !lacks_memory());
    if (!model) break;
    if (host.is_stopping || newcomer.orders.empty()) break;
    if (model->orders.empty()) {
      unload(host, lock, model, fmt::format("to make room for {}", newcomer.offered.name));
    } else {
      model->is_leaving = true;
      host.models_changed.wait(lock);
    }
  }
  for (const auto& model : host.residents) model->is_leaving = false;
  host.models_changed.notify_all();
  if (least_needed(host) && (host.is_stopping || newcomer.orders.empty())) fail("nobody waits for it any more");
  return {budget.memory - std::min(budget.memory, claimed_bytes(host) + wanted.memory),
          budget.gpu - std::min(budget.gpu, claimed_gpu_bytes(host) + wanted.gpu)};
}

void load(HostState& host, Resident& model) {
  LoadOptions options = host.options.load;
  options.needs_text = true;
  options.constrains = true;
  options.concurrent = host.options.parallel;
  options.reserved_bytes = host.options.reserved_bytes;
  if (host.offer.first() && !host.is_first(model.offered)) options.chat_template.reset();
  if (!host.is_first(model.offered)) options.draft.clear();
  if (!host.is_first(model.offered)) options.context_is_a_limit = true;
  // A worker serves one model at a time, and a draft model is loaded before there is a plan to claim room for.
  if (options.uses_cluster() || !options.draft.empty()) make_room(host, model, {kWholeBudget});
  Lock lock(host.mutex);
  const Tenancy tenancy{host.machine.budget_bytes,
                        host.devices.gpu ? host.devices.gpu->free_bytes : 0,
                        {claimed_bytes(host), claimed_gpu_bytes(host)},
                        [&](Claim wanted) {
                          return make_room(host, model, {wanted.memory - options.reserved_bytes, wanted.gpu});
                        }};
  lock.unlock();
  auto loaded = std::make_unique<LoadedModel>(model.offered.source, options, &tenancy);
  Preparer preparer(loaded->tokenizer(), loaded->chat_template());
  const uint64_t bytes = loaded->planned_bytes() - options.reserved_bytes;
  ModelSpec spec = loaded->spec();
  auto runner = std::make_shared<Runner>(std::move(loaded));

  lock.lock();
  model.bytes = bytes;
  model.preparer.emplace(std::move(preparer));
  model.spec = std::move(spec);
  model.status = runner->status();
  model.gpu_bytes = model.status.gpu.bytes;
  model.first_context = model.status.context;
  model.runner = std::move(runner);
  model.stage = Resident::Stage::ready;
  model.idle = {};
  ++host.totals.loads;
}

void load_or_give_up(HostState& host, Lock& lock, const std::shared_ptr<Resident>& model) {
  std::string failure = "nobody waits for it";
  if (!model->orders.empty()) {
    model->stage = Resident::Stage::loading;
    lock.unlock();
    log_info("Loading {}.", model->offered.name);
    try {
      load(host, *model);
    } catch (const std::exception& error) {
      failure = fmt::format("{} cannot be loaded: {}", model->offered.name, error.what());
      log_info("{}", failure);
      release_freed_memory();
    }
    lock.lock();
  }
  if (model->stage != Resident::Stage::ready) {
    model->stage = Resident::Stage::gone;
    model->failure = failure;
    host.residents.remove(model);
  }
  host.models_changed.notify_all();
}

double seconds_left(const HostState& host, const Resident& model) {
  // An MPI job has one session.
  if (model.stage != Resident::Stage::ready || !model.orders.empty() || host.options.load.mpi != nullptr)
    return kLongestSleep;
  if (model.is_broken) return 0;
  return model.keep_seconds < 0 ? kLongestSleep : std::min(kLongestSleep, model.keep_seconds - model.idle.seconds());
}

}  // namespace

uint64_t claimed_bytes(const HostState& host) {
  uint64_t bytes = host.options.reserved_bytes;
  for (const auto& model : host.residents) bytes += model->bytes;
  return bytes;
}

std::shared_ptr<Resident> queue_for_loading(HostState& host, const OfferedModel& model) {
  if (host.options.load.mpi != nullptr && !host.is_first(model)) {
    throw UnknownModel("Under MPI, the server runs only the model that it was started with.");
  }
  const auto& resident = host.residents.emplace_back(std::make_shared<Resident>());
  resident->offered = model;
  host.models_changed.notify_all();
  return resident;
}

void load_first_model(HostState& host) { load(host, *queue_for_loading(host, *host.offer.first())); }

void keep_models(HostState& host) {
  Lock lock(host.mutex);
  const auto left = [&](const auto& model) { return seconds_left(host, *model); };
  while (!host.is_stopping) {
    const auto soonest = std::ranges::min_element(host.residents, {}, left);
    const double seconds = soonest == host.residents.end() ? kLongestSleep : left(*soonest);
    const auto queued = std::ranges::find(host.residents, Resident::Stage::queued, &Resident::stage);
    if (seconds <= 0) {
      unload(host, lock, *soonest, (*soonest)->is_broken ? "since its GPU failed" : "now that it is idle");
    } else if (queued != host.residents.end()) {
      load_or_give_up(host, lock, std::shared_ptr(*queued));
    } else {
      host.models_changed.wait_for(lock, std::chrono::duration<double>(seconds));
    }
  }
}

}  // namespace caravan
