#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <set>

#include "cluster/rank.h"
#include "model/executor.h"

namespace caravan {

// Everything about a model's placement that its members need.
struct Lineup {
  Formation formation;
  std::vector<Slice> slices;  // for each rank
  KvType kv = KvType::f16;
  Capacity capacity;
  std::set<size_t> gpu_ranks;
};

// The hashes of an assignment's blocks: remembered ones, or else those that `compute` reads the whole slice for.
using Hashes = std::vector<Digest>;
using HashMemory = std::function<Hashes(const Assignment& assignment, const std::function<Hashes()>& compute)>;

// The root's side of a session: it sends each worker its slice, holds its own, and runs batches on them all. The
// transport and the back end must outlive it. Any call may throw MemberLost, after which it is of no more use.
class Team final : public Executor {
 public:
  Team(Transport& transport, Backend& backend, const ModelSpec& spec, const TensorSource& source, Lineup lineup,
       const HashMemory& hashes);

  int depth() const override;
  void submit(const Batch& batch) override;
  std::span<float> next() override;
  std::span<const AttentionSignals> attention() const override { return attention_; }

  // For each rank; the root's is empty.
  const std::vector<LoadReport>& reports() const { return reports_; }

 private:
  struct Flight {
    size_t readout_rows;
    bool reads_hidden;
    bool reads_attention;
    Readout own;
  };

  int member(size_t rank) const { return lineup_.formation.ranks[rank].member; }
  size_t ranks() const { return lineup_.slices.size(); }
  int row_size(const Flight& flight) const {
    return flight.reads_hidden ? shard_->spec.width : shard_->spec.vocabulary;
  }
  void send_slices(const ModelSpec& spec, const TensorSource& source, const HashMemory& hashes);
  void place(size_t rank, const Flight& flight, const Readout& readout);

  Transport& transport_;
  const Lineup lineup_;
  std::vector<LoadReport> reports_;
  std::optional<Shard> shard_;
  std::optional<Rank> rank_;
  std::deque<Flight> flights_;
  std::vector<float> readout_;
  std::vector<AttentionShare> shares_;  // of the ranks placed so far, summed
  std::vector<AttentionSignals> attention_;
};

// The time for a message as large as a token's sum to reach `member`, and the rate of a long one.
struct Link {
  double latency = 0;
  double bytes_per_second = 0;
};
Link measure_link(Transport& transport, int member);

}  // namespace caravan
