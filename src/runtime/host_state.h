#pragma once

// What a host's threads share: its callers, the keeper that loads and unloads models, and the runner that steps them.

#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>
#include <thread>

#include "base/stopwatch.h"
#include "model/spec.h"
#include "runtime/device_choice.h"
#include "runtime/host.h"

namespace caravan {

class Runner;

// A model that is loaded, or wanted. It stays loaded while it has orders.
struct Resident {
  enum class Stage { queued, loading, ready, gone };

  OfferedModel offered;
  Stage stage = Stage::queued;
  bool is_leaving = false;  // new orders wait until it has gone, or may stay after all
  bool is_broken = false;   // its GPU failed: it goes with its last order, and new ones wait to load it again
  int first_context = 0;    // a cluster's shrinks while a worker is away
  std::string failure;      // why it did not load
  uint64_t bytes = 0;       // of the budget
  uint64_t gpu_bytes = 0;
  double keep_seconds = -1;  // when idle; for good if negative
  Stopwatch idle;
  std::list<std::shared_ptr<Order>> orders;  // oldest first
  ModelStatus status;

  // Set when it is ready. The preparer outlives the weights, for tickets that are still being read.
  std::optional<Preparer> preparer;
  ModelSpec spec;
  std::shared_ptr<Runner> runner;
};

// The other side of a ticket.
struct Order {
  std::shared_ptr<Resident> model;
  int context = 0;
  double load_seconds = 0;
  Stopwatch since_start;

  bool has_started = false;  // from then on only the runner takes it off its model's list
  bool is_abandoned = false;
  bool looks_for_workers = false;  // and does nothing else
  std::deque<PreparedRequest> waiting;
  uint64_t turn = 0;  // when it came, or last got a seat
  int admitted = 0;
  int running = 0;

  std::vector<Event> events;
  std::string failure;
  bool is_requests_fault = false;  // of that failure
  std::condition_variable news;

  bool is_over() const { return has_started && waiting.empty() && running == 0; }
};

// The mutex guards all of it but the constants, with every Resident and Order.
struct HostState {
  explicit HostState(HostOptions given);

  const HostOptions options;
  const Offer offer;
  const DeviceChoice devices;  // as they were before any model was loaded
  const DeviceUse machine;

  std::mutex mutex;
  std::condition_variable models_changed;  // a model's stage, or it has no orders left
  std::condition_variable work_came;
  std::list<std::shared_ptr<Resident>> residents;  // in the order that they were asked for
  size_t held_back = 0;                            // requests for a model that is leaving
  uint64_t turns = 0;
  Totals totals;
  bool is_stopping = false;

  std::thread keeper_thread;
  std::thread runner_thread;

  bool is_first(const OfferedModel& model) const { return offer.first() && offer.first()->name == model.name; }
  // Gives up the order's place in the queue, and its hold on the model.
  void release(const std::shared_ptr<Order>& order);
};

}  // namespace caravan
