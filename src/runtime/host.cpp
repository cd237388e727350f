#include "runtime/host.h"

#include <algorithm>
#include <utility>

#include "cpu/isa.h"
#include "runtime/host_state.h"
#include "runtime/keeper.h"
#include "runtime/local_device.h"
#include "runtime/runner.h"

namespace caravan {
namespace {

constexpr int kWaitingForEachRunning = 4;
constexpr std::chrono::milliseconds kBetweenChecks{50};

DeviceUse this_machine(const LoadOptions& options, const DeviceChoice& devices) {
  const Machine machine = probe_machine();
  return {.name = host_name(),
          .device = device_text(machine, cpu::choose_isa(), options.threads.value_or(machine.usable_cores), devices),
          .budget_bytes = memory_budget(machine, options)};
}

std::shared_ptr<Resident> resident_called(const HostState& host, std::string_view name) {
  const auto found =
      std::ranges::find_if(host.residents, [&](const auto& resident) { return resident->offered.name == name; });
  return found == host.residents.end() ? nullptr : *found;
}

void check_queue(HostState& host) {
  if (!host.options.refuses_when_full) return;
  size_t orders = host.held_back;
  for (const auto& resident : host.residents) orders += resident->orders.size();
  if (orders < static_cast<size_t>(host.options.parallel) * (1 + kWaitingForEachRunning)) return;
  ++host.totals.refused_requests;
  throw Busy(fmt::format("The server already holds {} requests. Try again shortly, or raise --parallel.", orders));
}

[[noreturn]] void fail_for_model(const HostState& host, const std::string& message) {
  if (host.options.load.uses_cluster()) throw ClusterFailure(message);
  throw ModelFailure(message);
}

// Calls `waiting` now and then, without the lock. Holds the lock again if that throws.
void wait_until(HostState& host, std::unique_lock<std::mutex>& lock, const std::function<void()>& waiting,
                const std::function<bool()>& has_happened) {
  while (!host.models_changed.wait_for(lock, kBetweenChecks, has_happened)) {
    if (!waiting) continue;
    lock.unlock();
    try {
      waiting();
    } catch (...) {
      lock.lock();
      throw;
    }
    lock.lock();
  }
}

// Puts the order on its model's list.
void place_order(HostState& host, const std::shared_ptr<Order>& order, std::string_view name,
                 const std::function<void()>& waiting) {
  std::unique_lock lock(host.mutex);
  check_queue(host);
  const std::shared_ptr<Resident> known = resident_called(host, name);
  lock.unlock();
  const OfferedModel offered = known ? known->offered : host.offer.find(name);
  lock.lock();
  check_queue(host);
  ++host.held_back;
  try {
    wait_until(host, lock, waiting, [&] {
      order->model = resident_called(host, offered.name);
      return !order->model || !(order->model->is_leaving || order->model->is_broken);
    });
  } catch (...) {
    --host.held_back;
    throw;
  }
  --host.held_back;
  if (!order->model) order->model = queue_for_loading(host, offered);
  order->model->orders.push_back(order);
  order->model->keep_seconds = host.is_first(offered) ? -1 : host.options.idle_seconds;
  order->turn = ++host.turns;
}

}  // namespace

HostState::HostState(HostOptions given)
    : options(std::move(given)),
      offer(options.model),
      devices(choose_local_device(Wishes(options.load), probe_machine(), cpu::choose_isa())),
      machine(this_machine(options.load, devices)) {}

void HostState::release(const std::shared_ptr<Order>& order) {
  Resident& model = *order->model;
  model.orders.remove(order);
  model.idle = {};
  if (model.orders.empty()) models_changed.notify_all();
}

Ticket::Ticket(HostState& host, std::shared_ptr<Order> order) : host_(&host), order_(std::move(order)) {}

Ticket::Ticket(Ticket&& other) noexcept = default;

Ticket::~Ticket() {
  if (!order_) return;
  const std::lock_guard lock(host_->mutex);
  order_->is_abandoned = true;
  if (!order_->has_started) host_->release(order_);
}

void Ticket::abandon() {
  const std::lock_guard lock(host_->mutex);
  order_->is_abandoned = true;
  order_->news.notify_one();
}

const std::string& Ticket::model_name() const { return order_->model->offered.name; }

const Preparer& Ticket::preparer() const { return *order_->model->preparer; }

const ModelSpec& Ticket::spec() const { return order_->model->spec; }

int Ticket::context() const { return order_->context; }

double Ticket::load_seconds() const { return order_->load_seconds; }

void Ticket::keep_alive(double seconds) {
  const std::lock_guard lock(host_->mutex);
  if (seconds == 0 || !host_->is_first(order_->model->offered)) order_->model->keep_seconds = seconds;
  host_->models_changed.notify_all();
}

void Ticket::start(std::vector<PreparedRequest> requests) {
  const std::lock_guard lock(host_->mutex);
  std::ranges::move(requests, std::back_inserter(order_->waiting));
  order_->has_started = true;
  order_->since_start = {};
  host_->work_came.notify_one();
}

std::vector<Event> Ticket::wait(double seconds) {
  Order& order = *order_;
  std::unique_lock lock(host_->mutex);
  order.news.wait_for(lock, std::chrono::duration<double>(seconds), [&] {
    return !order.events.empty() || !order.failure.empty() || order.is_over() || order.is_abandoned;
  });
  if (order.events.empty() && !order.failure.empty()) {
    if (order.is_requests_fault) throw Error(order.failure);
    fail_for_model(*host_, order.failure);
  }
  return std::exchange(order.events, {});
}

bool Ticket::is_done() const {
  const std::lock_guard lock(host_->mutex);
  return order_->is_over() && order_->events.empty() && order_->failure.empty();
}

Host::Host(HostOptions options) : state_(std::make_unique<HostState>(std::move(options))) {
  HostState& host = *state_;
  if (host.offer.first()) load_first_model(host);
  host.keeper_thread = std::thread(keep_models, std::ref(host));
  host.runner_thread = std::thread(run_models, std::ref(host));
}

Host::~Host() {
  HostState& host = *state_;
  {
    const std::lock_guard lock(host.mutex);
    host.is_stopping = true;
  }
  host.models_changed.notify_all();
  host.work_came.notify_all();
  host.runner_thread.join();
  host.keeper_thread.join();
  // Orders and their models point at each other.
  for (const auto& resident : host.residents) {
    resident->runner.reset();
    resident->orders.clear();
  }
}

const Offer& Host::offer() const { return state_->offer; }

Ticket Host::enter(std::string_view model, const std::function<void()>& waiting) {
  HostState& host = *state_;
  const auto order = std::make_shared<Order>();
  const Stopwatch clock;
  place_order(host, order, model, waiting);
  Ticket ticket(host, order);

  std::unique_lock lock(host.mutex);
  Resident& resident = *order->model;
  const bool was_ready = resident.stage == Resident::Stage::ready;
  wait_until(host, lock, waiting, [&] { return resident.stage >= Resident::Stage::ready; });
  if (resident.stage == Resident::Stage::gone) fail_for_model(host, resident.failure);
  order->load_seconds = was_ready ? 0 : clock.seconds();
  if (resident.status.context < resident.first_context && resident.orders.size() == 1) {
    // An empty order makes the runner look for the workers, before a prompt is refused as too long.
    const auto call = resident.orders.emplace_back(std::make_shared<Order>());
    call->model = order->model;
    call->has_started = call->looks_for_workers = true;
    host.work_came.notify_one();
    wait_until(host, lock, waiting, [&] { return std::ranges::count(resident.orders, call) == 0; });
  }
  order->context = resident.status.context;
  return ticket;
}

void Host::unload(std::string_view model) {
  const std::string name = state_->offer.find(model).name;
  const std::lock_guard lock(state_->mutex);
  if (const auto resident = resident_called(*state_, name)) resident->keep_seconds = 0;
  state_->models_changed.notify_all();
}

HostStatus Host::status() const {
  HostState& host = *state_;
  const std::lock_guard lock(host.mutex);
  HostStatus status{.machine = host.machine, .waiting = static_cast<int>(host.held_back), .totals = host.totals};
  status.machine.planned_bytes = claimed_bytes(host);
  for (const auto& resident : host.residents) {
    ModelStatus& model = status.models.emplace_back(resident->status);
    model.name = resident->offered.name;
    model.is_loading = resident->stage != Resident::Stage::ready;
    model.planned_bytes = resident->bytes;
    if (resident->keep_seconds >= 0) {
      const double spent = resident->orders.empty() ? resident->idle.seconds() : 0;
      model.seconds_until_unloaded = std::max(0.0, resident->keep_seconds - spent);
    }
    for (const auto& order : resident->orders) {
      model.running += order->running;
      status.waiting += order->running == 0 ? 1 : 0;
    }
    status.running += model.running;
  }
  return status;
}

}  // namespace caravan
