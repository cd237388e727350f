#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "cluster/mpi/module.h"
#include "cluster/transport.h"

namespace caravan {

// The ranks that mpirun or Slurm started, as the members of one session. MPI only moves bytes, and the launcher answers
// for who may join and for a rank that dies.
class MpiJob {
 public:
  // Whether a launcher started this process as one of several.
  static bool is_launched();

  // Throws if the module is missing.
  MpiJob();
  MpiJob(const MpiJob&) = delete;
  MpiJob& operator=(const MpiJob&) = delete;
  // Waits until every rank has left.
  ~MpiJob();

  int rank() const { return rank_; }
  int ranks() const { return ranks_; }
  // There is one session in a job. It must not outlive the job.
  std::unique_ptr<Transport> open_session();

 private:
  class Session;
  struct Peer {
    std::deque<Bytes> inbox;
    std::optional<std::string> farewell;  // once it has left
    bool is_told = false;                 // that this rank has
    bool matters = false;
  };

  void wait_for_a_message();
  void leave(int rank, const std::string& cause);

  const CaravanMpi& mpi_;
  int rank_ = 0;
  int ranks_ = 0;
  bool has_had_session_ = false;
  std::vector<Peer> peers_;
};

}  // namespace caravan
