#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

namespace caravan {

// The memory that all requests may take together. Safe from several threads.
class RequestMemory {
 public:
  explicit RequestMemory(uint64_t limit) : limit_(limit) {}

  uint64_t held() const { return held_; }

 private:
  friend class BodyCharge;

  const uint64_t limit_;
  std::atomic<uint64_t> held_ = 0;
};

// One body's share, held until this is destroyed: an estimate of what it takes to parse, render and tokenize it. It
// grows as bytes arrive, so that a length that is only announced holds nothing.
class BodyCharge {
 public:
  explicit BodyCharge(RequestMemory& memory) : memory_(memory) {}
  BodyCharge(const BodyCharge&) = delete;
  BodyCharge& operator=(const BodyCharge&) = delete;
  ~BodyCharge() { memory_.held_ -= held_; }

  // Adds the body's next bytes to the estimate.
  void count(std::string_view bytes);
  uint64_t estimate() const { return estimate_; }
  // Takes what has been counted. If there is no room it gives all back in the same step, so that of several large
  // bodies that arrive together one gets through.
  bool take();

 private:
  RequestMemory& memory_;
  uint64_t estimate_ = 0;
  uint64_t held_ = 0;
  bool in_string_ = false;
  bool is_escaped_ = false;
};

}  // namespace caravan
