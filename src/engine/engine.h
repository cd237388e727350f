#pragma once

#include <deque>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "base/stopwatch.h"
#include "engine/generation.h"
#include "engine/scheduler.h"

namespace caravan {

class Executor;

// Since the start.
struct Work {
  uint64_t prompt_rows = 0;  // with those replayed
  uint64_t written_tokens = 0;
  uint64_t preemptions = 0;
};

// Ids in, ids out. Sequences run together and share the KV pages of common prefixes, also with finished sequences.
class Engine {
 public:
  // `executor` must outlive the engine.
  Engine(Executor& executor, const ModelSpec& spec, const Capacity& capacity, GrowthCheck may_grow = {});

  // Throws if the prompt is empty, holds an unknown id or leaves no room in the context.
  SequenceId start(Generation generation);
  // Finishes one batch, and keeps as many in flight as the executor takes. If the model moves to other devices, every
  // sequence replays its tokens there. A step that only reads part of a prompt returns nothing, and one may return
  // several tokens of a sequence, in order. One that throws ends every sequence.
  std::vector<Sampled> step();
  // A sequence whose cache cannot grow, or whose constraint throws, fails alone. If nobody takes its failure, `step`
  // throws it once the others end.
  std::vector<Failure> take_failures() { return std::exchange(failures_, {}); }
  // Ends a sequence early; what it computed stays cached. Does nothing if it has already ended.
  void stop(SequenceId sequence);
  bool idle() const { return running().empty() && failures_.empty(); }
  // Takes in devices that have come back, which `start` does too. Only when idle.
  void prepare();
  // Forgets finished sequences, so that later prompts are computed in full.
  void clear_cache() { scheduler_.store.forget_finished(); }
  // Null for none, as at first. It must outlive its use.
  void set_drafter(Drafter* drafter) { scheduler_.drafter = drafter; }
  // The most rows of prompts in each batch from now on. Sequences that are writing always get theirs.
  void limit_prompt_rows(int rows) { prompt_rows_ = rows; }

  // Calls `visit` with the logits after each of `tokens`, in order. Only when idle.
  void score(std::span<const Token> tokens, const std::function<void(std::span<const float>)>& visit);

  int context() const { return scheduler_.capacity.context; }
  int vocabulary() const { return vocabulary_; }
  // Whether some sequence has given a token, and so has a reader who waits for the next.
  bool is_writing() const;
  const Work& work() const { return work_; }
  PageCounts pages() const { return scheduler_.pages(); }

 private:
  // Rows of one sequence whose results are in flight.
  struct Reading {
    SequenceId sequence = 0;
    int first_position = 0;
    int rows = 0;
  };
  struct Flight {
    std::vector<Reading> readings;
    int row_size = 0;
    int writing_rows = 0;  // all of its rows if none is a prompt's, and else 0
    Stopwatch clock;
  };

  Sequences& running() { return scheduler_.running; }
  const Sequences& running() const { return scheduler_.running; }
  void check_writes() const;
  void check_ids(std::span<const Token> tokens) const;
  void start_over(const Capacity& capacity);
  void launch();
  std::vector<Sampled> land();
  void take_rows(Sequences::iterator sequence, std::span<const Row> rows, std::vector<Sampled>& results);
  void score_from(size_t& visited, std::span<const Token> tokens,
                  const std::function<void(std::span<const float>)>& visit);

  Executor& executor_;
  const int vocabulary_;
  const int width_;
  const Pooling pooling_;
  Scheduler scheduler_;
  std::deque<Flight> flights_;
  std::vector<Failure> failures_;
  int prompt_rows_ = INT32_MAX;
  Work work_;
  SequenceId next_id_ = 1;
};

}  // namespace caravan
