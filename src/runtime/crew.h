#pragma once

#include <memory>
#include <optional>

#include "cluster/home_transport.h"
#include "runtime/options.h"
#include "runtime/own_device.h"
#include "runtime/placement.h"

namespace caravan {

// The devices that a root holds for one session, measured. Node i is member i, and the root is the first.
struct Crew {
  std::unique_ptr<Transport> transport;
  std::vector<Node> nodes;
  std::vector<std::string> addresses;  // for each node; empty where there is none
  std::vector<Answer> absent;          // workers that were called and cannot be used

  // "pi (192.168.1.20:8484)"
  std::string label(size_t node) const;
};

// Finds, claims and measures the workers that the options name. Must outlive its crews.
class Recruiter {
 public:
  // Throws if there is no cluster key, or as OwnDevice does.
  explicit Recruiter(LoadOptions options);

  // Throws MemberLost, leaving what is known in `crew`, if a worker is lost meanwhile. Calls none of `shunned`.
  void gather(Crew& crew, const Sample& sample, std::span<const std::string> shunned = {});
  // Whether a worker could be used now that is not in `crew`, which stays as it is.
  bool sees_another(const Crew& crew, std::span<const std::string> shunned);

  const OwnDevice& own_device() const { return own_; }
  bool discovers() const { return options_.workers == "auto"; }
  // The workers that answered beacons when they were last sent.
  const std::vector<Address>& discovered() const { return discovered_; }
  // What comes of calling workers that were seen before, and did not answer beacons this time.
  std::vector<Answer> knock_at_old_addresses();

 private:
  std::vector<Address> addresses();
  void claim(Crew& crew, std::span<const std::string> shunned);

  const LoadOptions options_;
  std::optional<ClusterKey> key_;
  std::optional<Caller> caller_;  // neither, under MPI
  OwnDevice own_;
  std::vector<Address> discovered_;
};

// "7.2 GiB of GPU memory"
std::string memory_text(const DeviceFacts& facts);

}  // namespace caravan
