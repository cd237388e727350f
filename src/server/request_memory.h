#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

namespace caravan {

// The memory that all requests hold together. Safe from several threads.
class RequestMemory {
 public:
  uint64_t held() const { return held_; }

 private:
  friend class RequestCharge;

  std::atomic<uint64_t> held_ = 0;
};

// An estimate of the memory that it takes to parse, render and tokenize a body. It grows as bytes arrive, so that a
// length that is only announced holds nothing.
class BodyCost {
 public:
  // The body's next bytes.
  uint64_t of(std::string_view bytes);

 private:
  bool in_string_ = false;
  bool is_escaped_ = false;
};

// One request's share, held until this is destroyed.
class RequestCharge {
 public:
  explicit RequestCharge(RequestMemory& memory) : memory_(memory) {}
  RequestCharge(const RequestCharge&) = delete;
  RequestCharge& operator=(const RequestCharge&) = delete;
  ~RequestCharge() { memory_.held_ -= held_; }

  void add(uint64_t bytes) { estimate_ += bytes; }
  uint64_t estimate() const { return estimate_; }
  // Takes what has been added. If all requests would pass `limit` it gives all back in the same step, so that of
  // several large bodies that arrive together one gets through.
  bool take(uint64_t limit);

 private:
  RequestMemory& memory_;
  uint64_t estimate_ = 0;
  uint64_t held_ = 0;
};

}  // namespace caravan
