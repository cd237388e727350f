#pragma once

#include <map>
#include <memory>

#include "chat/responder.h"
#include "engine/pacer.h"
#include "runtime/host_state.h"
#include "runtime/loaded_model.h"

namespace caravan {

// Works off one model's orders, a step at a time. For one thread.
class Runner {
 public:
  explicit Runner(std::unique_ptr<LoadedModel> model) : model_(std::move(model)), responder_(model_->engine()) {}

  // Takes the host's lock, and lets go of it while it computes. `has_readers` if any model is writing a reply.
  void step(HostState& host, Resident& resident, bool has_readers);
  bool is_writing() const { return model_->engine().is_writing(); }
  ModelStatus status() const;

 private:
  struct Seat {
    std::shared_ptr<Order> order;
    int index = 0;  // of its request in the order
    bool has_answered = false;
  };
  struct Admission {
    Seat seat;
    PreparedRequest request;
  };
  // Sums that fade as more work is done.
  struct Recent {
    double steps = 0;
    double seconds = 0;
    double transfer_seconds = 0;
    double written = 0;
    double writing_seconds = 0;
    double read = 0;
    double reading_seconds = 0;
  };

  void drop_abandoned(HostState& host, Resident& resident);
  std::vector<Admission> admit(HostState& host, const Resident& resident) const;
  std::vector<Event> compute(bool has_readers);
  void deliver(HostState& host, Event event);
  void note_step(const Work& before, double seconds, double transfer_seconds);

  std::unique_ptr<LoadedModel> model_;
  Responder responder_;
  Pacer pacer_;
  std::map<SequenceId, Seat> seats_;
  Recent recent_;
};

// The thread that steps each busy model in turn, so that they never compete for the cores.
void run_models(HostState& host);

}  // namespace caravan
