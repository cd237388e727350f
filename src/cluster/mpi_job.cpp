#include "cluster/mpi_job.h"

#include <algorithm>
#include <cstdlib>
#include <thread>
#include <utility>

#include "base/module.h"
#include "base/stopwatch.h"

namespace caravan {
namespace {

enum Tag { kMessage, kFarewell };

// MPI has no way to sleep until a message comes, and a chat may be idle for hours.
constexpr double kSecondsBeforeDozing = 0.25;
constexpr std::chrono::milliseconds kDoze{1};

int number_in(const char* variable) {
  const char* text = std::getenv(variable);
  return text == nullptr ? 0 : static_cast<int>(std::strtol(text, nullptr, 10));
}

const CaravanMpi& load_mpi() {
  try {
    return *static_cast<const CaravanMpi*>(load_module("caravan-mpi.so", kCaravanMpiSymbol));
  } catch (const Error& error) {
    fail("This is one of several MPI ranks, but {}. Install MPI's development package, and build Caravan again.",
         error.what());
  }
}

}  // namespace

class MpiJob::Session final : public Transport {
 public:
  explicit Session(MpiJob& job) : job_(job) {
    for (int rank = 0; rank < job.ranks_; ++rank) job.peers_[rank].matters = (job.rank_ == kRoot) != (rank == kRoot);
  }
  ~Session() override { Session::abandon(kAnyone, "it ended the session"); }

  void send(int member, std::span<const std::byte> message) override {
    job_.mpi_.send(member, kMessage, message.data(), message.size());
  }

  Delivery receive(int member) override {
    for (;; job_.wait_for_a_message()) {
      for (int rank = 0; rank < job_.ranks_; ++rank) {
        std::deque<Bytes>& inbox = job_.peers_[rank].inbox;
        if ((member != kAnyone && rank != member) || inbox.empty()) continue;
        Delivery delivery{rank, std::move(inbox.front())};
        inbox.pop_front();
        return delivery;
      }
      for (int rank = 0; rank < job_.ranks_; ++rank) {
        const Peer& peer = job_.peers_[rank];
        if (peer.matters && peer.farewell) throw MemberLost(rank, *peer.farewell);
      }
    }
  }

  void link_workers(int own_member, std::span<const Contact> workers) override {
    for (const Contact& worker : workers) job_.peers_.at(worker.member).matters = worker.member != own_member;
  }

  void dismiss(int member) override { job_.leave(member, "it does not need this rank"); }
  void abandon(int /*blamed_member*/, const std::string& cause) override {
    for (int rank = 0; rank < job_.ranks_; ++rank) job_.leave(rank, cause);
  }

 private:
  MpiJob& job_;
};

bool MpiJob::is_launched() {
  const bool has_pmix = std::getenv("PMIX_RANK") != nullptr;
  return number_in("OMPI_COMM_WORLD_SIZE") > 1 || number_in("PMI_SIZE") > 1 ||
         (has_pmix && number_in("SLURM_STEP_NUM_TASKS") > 1);
}

MpiJob::MpiJob() : mpi_(load_mpi()) {
  mpi_.start(&rank_, &ranks_);
  peers_.resize(ranks_);
  peers_[rank_] = {.farewell = "", .is_told = true};
}

// A farewell is the last that a rank sends to another, so nothing is left in flight.
MpiJob::~MpiJob() {
  for (int rank = 0; rank < ranks_; ++rank) leave(rank, "it ended the session");
  while (!std::ranges::all_of(peers_, [](const Peer& peer) { return peer.farewell.has_value(); })) wait_for_a_message();
  mpi_.finish();
}

std::unique_ptr<Transport> MpiJob::open_session() {
  if (std::exchange(has_had_session_, true)) fail("An MPI job cannot go on without one of its ranks. Start it again.");
  return std::make_unique<Session>(*this);
}

void MpiJob::leave(int rank, const std::string& cause) {
  peers_[rank].matters = false;
  if (!std::exchange(peers_[rank].is_told, true)) mpi_.send(rank, kFarewell, cause.data(), cause.size());
}

void MpiJob::wait_for_a_message() {
  int rank = 0;
  int tag = 0;
  size_t size = 0;
  for (const Stopwatch waiting; !mpi_.probe(&rank, &tag, &size);) {
    waiting.seconds() < kSecondsBeforeDozing ? std::this_thread::yield() : std::this_thread::sleep_for(kDoze);
  }
  Bytes bytes(size);
  mpi_.receive(rank, tag, bytes.data(), size);
  if (tag == kFarewell) {
    peers_[rank].farewell.emplace(reinterpret_cast<const char*>(bytes.data()), size);
  } else {
    peers_[rank].inbox.push_back(std::move(bytes));
  }
}

}  // namespace caravan
