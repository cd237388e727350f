#include "runtime/host.h"

#include <algorithm>
#include <utility>

#include "cpu/isa.h"
#include "runtime/host_state.h"
#include "runtime/keeper.h"
#include "runtime/plan_text.h"
#include "runtime/runner.h"

namespace caravan {
namespace {

constexpr int kWaitingForEachRunning = 4;
constexpr std::chrono::milliseconds kBetweenChecks{50};

DeviceUse this_machine(const LoadOptions& options) {
  const Machine machine = probe_machine();
  return {.name = host_name(),
          .device = device_text(machine, cpu::choose_isa().name, options.threads.value_or(machine.usable_cores), false),
          .budget_bytes = memory_budget(machine, options)};
}

std::shared_ptr<Resident> resident_called(const HostState& host, std::string_view name) {
  const auto found = std::ranges::find_if(
      host.residents, [&](const auto& resident) { return resident->offered.name == name && !resident->is_leaving; });
  return found == host.residents.end() ? nullptr : *found;
}

void check_queue(HostState& host) {
  size_t orders = 0;
  for (const auto& resident : host.residents) orders += resident->orders.size();
  if (orders < static_cast<size_t>(host.options.parallel) * (1 + kWaitingForEachRunning)) return;
  ++host.totals.refused_requests;
  throw Busy(fmt::format("The server already holds {} requests. Try again shortly, or raise --parallel.", orders));
}

}  // namespace

HostState::HostState(HostOptions given)
    : options(std::move(given)), offer(options.model), machine(this_machine(options.load)) {}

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

const std::string& Ticket::model_name() const { return order_->model->offered.name; }

const Preparer& Ticket::preparer() const { return *order_->model->preparer; }

int Ticket::context() const { return order_->context; }

double Ticket::load_seconds() const { return order_->load_seconds; }

void Ticket::keep_alive(double seconds) {
  const std::lock_guard lock(host_->mutex);
  order_->model->keep_seconds = seconds;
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
  order.news.wait_for(lock, std::chrono::duration<double>(seconds),
                      [&] { return !order.events.empty() || !order.failure.empty() || order.is_over(); });
  if (order.events.empty() && !order.failure.empty()) throw ModelFailure(order.failure);
  return std::exchange(order.events, {});
}

bool Ticket::is_done() const {
  const std::lock_guard lock(host_->mutex);
  return order_->is_over() && order_->events.empty() && order_->failure.empty();
}

Host::Host(HostOptions options) {
  static_cast<void>(Wishes(options.load));  // with no model, nothing else would check them at the start
  state_ = std::make_unique<HostState>(std::move(options));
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
  std::unique_lock lock(host.mutex);
  check_queue(host);
  order->model = resident_called(host, model);
  if (!order->model) {
    lock.unlock();
    const OfferedModel offered = host.offer.find(model);
    lock.lock();
    check_queue(host);
    order->model = resident_called(host, offered.name);
    if (!order->model) order->model = queue_for_loading(host, offered);
  }
  Resident& resident = *order->model;
  resident.orders.push_back(order);
  const bool was_ready = resident.stage == Resident::Stage::ready;
  lock.unlock();

  Ticket ticket(host, order);
  const Stopwatch clock;
  while (true) {
    std::unique_lock checking(host.mutex);
    if (host.models_changed.wait_for(checking, kBetweenChecks,
                                     [&] { return resident.stage >= Resident::Stage::ready; })) {
      if (resident.stage == Resident::Stage::gone) throw ModelFailure(resident.failure);
      order->context = resident.status.context;
      order->load_seconds = was_ready ? 0 : clock.seconds();
      return ticket;
    }
    checking.unlock();
    if (waiting) waiting();
  }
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
  HostStatus status{.machine = host.machine, .totals = host.totals};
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
