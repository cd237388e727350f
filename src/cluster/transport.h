#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"

namespace caravan {

using Bytes = std::vector<std::byte>;

// The members of a session are numbered from the root.
inline constexpr int kRoot = 0;
inline constexpr int kAnyone = -1;

// A member has died, fallen silent, got stuck or left. The session cannot go on.
class MemberLost : public Error {
 public:
  MemberLost(int lost_member, const std::string& cause) : Error(cause), member(lost_member) {}
  int member;
};

struct Delivery {
  int member = 0;
  Bytes bytes;
};

// Where a worker listens, as the root reaches it.
struct Contact {
  int member = 0;
  std::string address;
};

// Carries whole messages, in order, between the members of one session. For one thread at a time. Any call may throw
// MemberLost, for any member.
class Transport {
 public:
  virtual ~Transport() = default;

  // Does not wait for the message to leave.
  virtual void send(int member, std::span<const std::byte> message) = 0;
  virtual Delivery receive(int member) = 0;

  // On a worker, which at first reaches only the root: opens the ways to the other workers.
  virtual void link_workers(int /*own_member*/, std::span<const Contact> /*workers*/) {}
  // Shows the others that this member's compute is moving. Safe from several threads.
  virtual void note_progress() {}
  // Counts `member` as lost if its compute makes no progress for this long.
  virtual void watch(int /*member*/, double /*seconds*/) {}
  // Ends the session with `member`, whose loss then no longer matters. Never throws.
  virtual void dismiss(int member) = 0;
  // On a worker: ends the session, and tells the others whose fault that is. Never throws.
  virtual void abandon(int blamed_member, const std::string& cause) = 0;
};

}  // namespace caravan
