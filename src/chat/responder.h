#pragma once

#include <map>
#include <optional>
#include <vector>

#include "base/stopwatch.h"
#include "chat/preparer.h"
#include "chat/request.h"
#include "engine/engine.h"

namespace caravan {

// Requests in, events out, for any number of requests at once. It prints nothing, and is for one thread.
class Responder {
 public:
  // `engine` must outlive the responder, and take no other work meanwhile.
  explicit Responder(Engine& engine) : engine_(engine) {}
  Responder(const Responder&) = delete;
  Responder& operator=(const Responder&) = delete;
  ~Responder();

  // Throws as Engine::start does.
  SequenceId start(PreparedRequest request);
  // Runs one batch. A step that only reads part of a prompt returns nothing. One that throws ends every request.
  std::vector<Event> step();
  // The request's last event, with the reply so far. Empty if it has already ended.
  std::optional<Event> cancel(SequenceId sequence);
  bool idle() const { return running_.empty(); }

 private:
  struct Running {
    ReplyDecoder decoder;
    Reply reply;
    Stopwatch clock;
    double preparing_seconds = 0;
    double compute_seconds = 0;
    std::optional<int> max_tokens;
    std::shared_ptr<const Constraint> constraint;
  };

  Event accept(Sampled sampled);
  Event make_event(SequenceId sequence, Delta delta, std::optional<FinishReason> finish);

  Engine& engine_;
  std::map<SequenceId, Running> running_;
};

}  // namespace caravan
