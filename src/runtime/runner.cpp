#include "runtime/runner.h"

#include <algorithm>
#include <cmath>

#include "base/log.h"

namespace caravan {
namespace {

constexpr double kMemorySeconds = 2;
// About 16 MiB of events.
constexpr size_t kMostUnreadTokens = 32'768;

double ratio_or_zero(double part, double whole) { return whole > 0 ? part / whole : 0; }

bool has_work(const Resident& resident) {
  return std::ranges::any_of(resident.orders, [](const auto& order) { return order->has_started; });
}

void give_up(Order& order, std::string_view why, bool is_requests_fault = false) {
  if (order.failure.empty()) {
    order.failure = why;
    order.is_requests_fault = is_requests_fault;
  }
  order.news.notify_one();
}

bool is_unwanted(const Order& order) { return order.is_abandoned || !order.failure.empty(); }

}  // namespace

void Runner::drop_abandoned(HostState& host, Resident& resident) {
  std::erase_if(seats_, [&](const auto& entry) {
    Order& order = *entry.second.order;
    if (!is_unwanted(order)) return false;
    responder_.cancel(entry.first);
    --order.running;
    ++(order.failure.empty() ? host.totals.cancelled_sequences : host.totals.failed_sequences);
    return true;
  });
  for (const auto& order : resident.orders) {
    if (!is_unwanted(*order)) continue;
    host.totals.cancelled_sequences += order->waiting.size();
    order->waiting.clear();
  }
}

// A free seat goes to the order that has the fewest, and no order gets more than half, so that one of many requests
// holds nobody up.
std::vector<Runner::Admission> Runner::admit(HostState& host, const Resident& resident) const {
  const int parallel = host.options.parallel;
  const auto wants_seat = [&](const Order& order) { return !order.waiting.empty() && 2 * order.running < parallel; };
  const auto rank = [&](const auto& order) { return std::tuple(!wants_seat(*order), order->running, order->turn); };
  std::vector<Admission> admissions;
  while (std::ssize(seats_) + std::ssize(admissions) < parallel) {
    const auto next = std::ranges::min_element(resident.orders, {}, rank);
    if (next == resident.orders.end() || !wants_seat(**next)) break;
    Order& order = **next;
    admissions.push_back({{*next, order.admitted++}, std::move(order.waiting.front())});
    order.waiting.pop_front();
    ++order.running;
    order.turn = ++host.turns;
  }
  return admissions;
}

std::vector<Event> Runner::compute(bool has_readers) {
  if (responder_.idle()) return {};
  Engine& engine = model_->engine();
  engine.limit_prompt_rows(pacer_.prompt_rows(has_readers));
  const Work before = engine.work();
  const Traffic traffic = model_->traffic();
  const Stopwatch clock;
  std::vector<Event> events = responder_.step();
  const double seconds = clock.seconds();
  pacer_.observe(has_readers, static_cast<int>(engine.work().prompt_rows - before.prompt_rows), seconds);
  note_step(before, seconds, (model_->traffic() - traffic).seconds);
  return events;
}

void Runner::note_step(const Work& before, double seconds, double transfer_seconds) {
  const Work& now = model_->engine().work();
  const auto add = [fading = std::exp(-seconds / kMemorySeconds)](double& sum, double more) {
    sum = sum * fading + more;
  };
  if (now.prompt_rows > before.prompt_rows) {
    add(recent_.read, static_cast<double>(now.prompt_rows - before.prompt_rows));
    add(recent_.reading_seconds, seconds);
  }
  if (now.written_tokens > before.written_tokens) {
    add(recent_.written, static_cast<double>(now.written_tokens - before.written_tokens));
    add(recent_.writing_seconds, seconds);
  }
  add(recent_.steps, 1);
  add(recent_.seconds, seconds);
  add(recent_.transfer_seconds, transfer_seconds);
}

void Runner::deliver(HostState& host, Event event) {
  Totals& totals = host.totals;
  const auto found = seats_.find(event.sequence);
  Seat& seat = found->second;
  Order& order = *seat.order;
  if (!event.failure.empty()) return give_up(order, event.failure, event.is_requests_fault);
  if (!order.failure.empty()) return;
  if (host.options.refuses_when_full && order.events.size() == kMostUnreadTokens) {
    order.events = std::vector<Event>();  // so that the client hears at once
    return give_up(order,
                   fmt::format("the client is more than {} tokens behind its answer; read a stream as it comes",
                               kMostUnreadTokens),
                   true);
  }
  if (!std::exchange(seat.has_answered, true)) {
    totals.first_token_seconds += order.since_start.seconds();
    ++totals.first_tokens;
  }
  if (!event.reply || event.reply->embedding.empty()) ++totals.generated_tokens;
  event.sequence = seat.index;
  const bool is_last = event.reply.has_value();
  if (is_last) {
    totals.prompt_tokens += event.reply->prompt_ids.size();
    totals.reused_tokens += event.reply->reused_tokens;
    ++totals.finished_sequences;
    --order.running;
  }
  order.events.push_back(std::move(event));
  order.news.notify_one();
  if (is_last) seats_.erase(found);
}

void Runner::step(HostState& host, Resident& resident, bool has_readers) {
  std::unique_lock lock(host.mutex);
  drop_abandoned(host, resident);
  std::vector<Admission> admissions = admit(host, resident);
  const bool is_called_to_look = std::ranges::any_of(resident.orders, &Order::looks_for_workers);
  lock.unlock();

  for (Admission& admission : admissions) {
    try {
      seats_.emplace(responder_.start(std::move(admission.request)), admission.seat);
    } catch (const std::exception& error) {
      const std::lock_guard failing(host.mutex);
      --admission.seat.order->running;
      ++host.totals.failed_sequences;
      give_up(*admission.seat.order, error.what());
    }
  }
  const uint64_t preemptions = model_->engine().work().preemptions;
  std::vector<Event> events;
  try {
    if (is_called_to_look && responder_.idle()) model_->engine().prepare();
    events = compute(has_readers);
  } catch (const std::exception& error) {
    log_info("{} failed: {}", resident.offered.name, error.what());
    for (const auto& [sequence, seat] : seats_) events.push_back({.sequence = sequence, .failure = error.what()});
  }

  lock.lock();
  for (Event& event : events) deliver(host, std::move(event));
  if (model_->is_broken()) resident.is_broken = true;
  drop_abandoned(host, resident);
  host.totals.preemptions += model_->engine().work().preemptions - preemptions;
  resident.status = status();
  // The keeper may destroy this runner once the last order is released and the lock is free.
  for (const auto& order : std::list(resident.orders)) {
    if (order->is_over()) host.release(order);
  }
}

ModelStatus Runner::status() const {
  const std::optional<ClusterUse> cluster = model_->cluster();
  return {.type = model_->type(),
          .context = model_->engine().context(),
          .gpu = model_->gpu(),
          .device_reason = model_->device_reason(),
          .pages = model_->engine().pages(),
          .decode_tps = ratio_or_zero(recent_.written, recent_.writing_seconds),
          .prefill_tps = ratio_or_zero(recent_.read, recent_.reading_seconds),
          .compute_seconds = ratio_or_zero(recent_.seconds - recent_.transfer_seconds, recent_.steps),
          .transfer_seconds = ratio_or_zero(recent_.transfer_seconds, recent_.steps),
          .split = cluster ? cluster->split : "none",
          .devices = model_->devices()};
}

void run_models(HostState& host) {
  while (true) {
    std::vector<std::shared_ptr<Resident>> busy;
    {
      std::unique_lock lock(host.mutex);
      host.work_came.wait(lock, [&] {
        std::ranges::copy_if(host.residents, std::back_inserter(busy),
                             [](const auto& model) { return has_work(*model); });
        return host.is_stopping || !busy.empty();
      });
      if (host.is_stopping) return;
    }
    const bool has_readers = std::ranges::any_of(busy, [](const auto& model) { return model->runner->is_writing(); });
    for (const auto& model : busy) model->runner->step(host, *model, has_readers);
  }
}

}  // namespace caravan
