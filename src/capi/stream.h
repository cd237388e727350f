#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <string>

#include "capi/model.h"
#include "chat/dialects/job.h"

namespace caravan::capi {

// One job's events, handed out as pieces.
class Stream {
 public:
  // Starts the work.
  Stream(std::shared_ptr<Model> model, dialects::Job job);

  bool is_forked() const { return model_->is_forked(); }
  // Null after the last piece, or when the time is up. Good until the next call.
  const caravan_piece* next(double seconds);
  // Safe from any thread.
  void cancel();

 private:
  void wait(double seconds);
  void make_piece();

  std::shared_ptr<Model> model_;  // outlives the ticket
  Ticket ticket_;
  dialects::Job job_;
  size_t open_replies_ = 0;
  std::atomic<bool> is_cancelled_ = false;
  std::deque<Event> events_;

  // What `piece_` points into.
  Event event_;
  std::string json_;
  std::string warning_;
  caravan_piece piece_{};
};

// Each joins its argument, if there is one, to the settings' JSON.
dialects::Job read_completion(const char* prompt, const char* settings);
dialects::Job read_chat(std::span<const caravan_message> messages, const char* settings);

}  // namespace caravan::capi
