#pragma once

#include <string>
#include <vector>

#include "engine/drafter.h"
#include "engine/kv_store.h"
#include "engine/sequence.h"

namespace caravan {

struct Schedule {
  Batch batch;
  std::vector<Sequence*> sequences;  // for each of the batch's
  std::vector<Failure> failures;     // these have left, but not the rest of their branches
  int preemptions = 0;
};

// Decides which rows go into each batch, and finds them pages. Writing sequences get their rows first. The oldest
// prompt gets at least half of the rest, and shorter ones may pass it with the other half. When pages run out, the
// youngest sequences lose theirs, and replay their tokens once there is room, with the same result.
class Scheduler {
 public:
  Scheduler(std::vector<int> windows, const Capacity& given, GrowthCheck may_grow);

  // `depth` batches may be in flight. Empty if every sequence waits for one of them.
  Schedule schedule(int depth, int most_prompt_rows);
  // With its branches. What it computed stays cached. Does nothing if it has already left.
  void retire(SequenceId owner);
  // Once all of a trunk's branches have ended, it becomes the best of them, whose tokens are returned.
  std::vector<Sampled> join_branches(SequenceId trunk);
  // Every page is lost, and every branch: a trunk comes to its fork again.
  void start_over(const Capacity& given);
  PageCounts pages() const;

  Capacity capacity;
  KvStore store;
  Sequences running;  // oldest first, with branches behind their trunk
  Drafter* drafter = nullptr;
  bool reads_whole_texts = false;  // no prompt is spread over several batches

 private:
  struct Share {
    Sequences::iterator sequence;
    int rows = 0;
    int computed = 0;  // when the rows were allotted
  };

  std::vector<Share> ready_sequences();
  bool take_prefix(Sequence& sequence, std::span<History* const> older);
  void allot(std::vector<Share>& shares, int depth, int most_prompt_rows) const;
  void add_drafts(std::span<const Share> shares) const;
  void drop_branches(SequenceId trunk);
  void preempt(Sequence& sequence, Schedule& schedule);
  Room make_room(const Share& share, Schedule& schedule);

  const std::vector<int> windows_;
  const GrowthCheck may_grow_;
  bool read_hidden_ = false;  // in the latest batch
};

void add_rows(Batch& batch, const History& history, int rows, int readout_rows, int candidates = 0);
std::string out_of_memory(const History& history);

}  // namespace caravan
