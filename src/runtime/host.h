#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/preparer.h"
#include "chat/request.h"
#include "runtime/host_status.h"
#include "runtime/offer.h"
#include "runtime/options.h"

namespace caravan {

// The queue is full. A later try may succeed.
class Busy : public Error {
 public:
  using Error::Error;
};

// A model could not be loaded, or failed while it ran. The request was not at fault.
class ModelFailure : public Error {
 public:
  using Error::Error;
};

// The same on a cluster, where a later try may succeed.
class ClusterFailure : public ModelFailure {
 public:
  using ModelFailure::ModelFailure;
};

struct HostOptions {
  std::string model;  // offered first, loaded at the start and kept; may be empty
  LoadOptions load;
  int parallel = 16;            // the most sequences that one model runs together; four times as many requests may wait
  double idle_seconds = 300;    // before an unused model is unloaded
  uint64_t reserved_bytes = 0;  // of the memory budget, for the caller's own use
  bool refuses_when_full = true;  // otherwise any number of requests, and of unread events, may wait
};

struct HostState;
struct Order;

// One request's place in the queue, and its hold on a loaded model. Destroying it stops its work. For one thread.
class Ticket {
 public:
  Ticket(Ticket&& other) noexcept;
  ~Ticket();

  const std::string& model_name() const;
  const Preparer& preparer() const;
  const ModelSpec& spec() const;
  int context() const;
  // How long this request waited for its model to load.
  double load_seconds() const;
  // How long the model stays after this request: 0 unloads it, and less keeps it. The first model heeds only 0.
  void keep_alive(double seconds);

  // Queues the requests, once. They come from `preparer().prepare(request, context())`.
  void start(std::vector<PreparedRequest> requests);
  // What has happened since the last call, or nothing after `seconds`. An event's `sequence` is its request's index.
  // Events wait here without holding anyone up. After the events that came before it, throws ModelFailure, or
  // Error if the request is at fault.
  std::vector<Event> wait(double seconds);
  // Stops the work, and so ends the waiting. Safe from any thread.
  void abandon();
  // Whether every request's last event has been taken.
  bool is_done() const;

 private:
  friend class Host;
  Ticket(HostState& host, std::shared_ptr<Order> order);

  HostState* host_;
  std::shared_ptr<Order> order_;
};

// Runs the requests of many threads on the models that they name, in one memory budget and on one set of cores.
class Host {
 public:
  // Loads `options.model`, and throws as LoadedModel does.
  explicit Host(HostOptions options);
  // No ticket may be left.
  ~Host();

  const Offer& offer() const;
  // Loads the model if need be. `waiting` is called now and then meanwhile, and may throw to give up. Throws
  // UnknownModel, Busy or ModelFailure.
  Ticket enter(std::string_view model, const std::function<void()>& waiting = {});
  // As soon as it is idle. Does nothing if it is not loaded. Throws UnknownModel.
  void unload(std::string_view model);
  HostStatus status() const;

 private:
  std::unique_ptr<HostState> state_;
};

}  // namespace caravan
