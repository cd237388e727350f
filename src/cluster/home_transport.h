#pragma once

// Sessions between the devices of a house, over a Switchboard.

#include <memory>

#include "cluster/switchboard.h"

namespace caravan {

// What came of calling a worker.
struct Answer {
  enum class State { ready, busy, unreachable };

  Address address;
  State state = State::unreachable;
  std::string name;    // empty if it did not answer
  std::string reason;  // why it is not ready
  int member = 0;      // its number in the session, if it is ready
};

// A root's side.
class Caller {
 public:
  explicit Caller(const ClusterKey& key) : board_(key) {}

  struct Session {
    std::unique_ptr<Transport> transport;  // must not outlive the caller
    std::vector<Answer> answers;           // in the order of the addresses
  };
  // Claims every worker that is free, and one that this caller held before.
  Session claim(std::span<const Address> workers);
  // The same answers, with nothing claimed.
  std::vector<Answer> knock(std::span<const Address> workers);

 private:
  std::vector<Answer> greet(std::span<const Address> workers, std::map<int, LineId>* claimed);

  Switchboard board_;
  const Digest identity_ = random_digest();
};

// A worker's side. It serves one root at a time, and tells others by whom it is held.
class Door {
 public:
  // Sets the port that was taken.
  Door(const ClusterKey& key, Address& address);

  struct Session {
    std::unique_ptr<Transport> transport;  // must not outlive the door
    std::string root;
  };
  Session wait_for_root();

 private:
  class WorkerTransport;
  struct Claim {
    LineId line = 0;
    Digest root_identity{};
    Digest session{};
    std::string root_name;
    std::string root_host;
    std::map<int, LineId> workers;  // that have called this one
  };

  bool greet(LineId line, const std::string& host, const Bytes& message);
  std::string why_busy(const Digest& root_identity);
  void end_claim(const Ending& ending);

  // These are touched only under the switchboard's lock, and must outlive its thread.
  std::optional<Claim> claim_;
  bool is_claim_new_ = false;
  const std::string name_ = host_name();
  Switchboard board_;
};

}  // namespace caravan
