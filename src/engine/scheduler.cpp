#include "engine/scheduler.h"

#include <fmt/core.h>

#include <algorithm>

namespace caravan {
namespace {

// A new sequence sits out a step if an older one is about to compute this much of its prompt.
constexpr int kWorthWaitingFor = 16;

}  // namespace

void add_rows(Batch& batch, const History& history, int rows, int readout_rows, int candidates) {
  const auto first = history.tokens.begin() + history.computed;
  batch.tokens.insert(batch.tokens.end(), first, first + rows);
  batch.sequences.push_back({rows, history.computed, readout_rows, history.pages, candidates});
}

std::string out_of_memory(const History& history) {
  return fmt::format(
      "There is no memory left for the KV cache to grow past {} tokens: other programs have taken it since the model "
      "was loaded. Close some and try again, or use --kv q8_0 or a shorter prompt.",
      history.computed);
}

Scheduler::Scheduler(std::vector<int> windows, const Capacity& given, GrowthCheck may_grow)
    : capacity(given),
      store(windows, given.pages, may_grow),
      windows_(std::move(windows)),
      may_grow_(std::move(may_grow)) {}

void Scheduler::start_over(const Capacity& given) {
  capacity = given;
  store = KvStore(windows_, capacity.pages, may_grow_);
  running.remove_if([](const Sequence& sequence) { return sequence.branch.has_value(); });
  for (Sequence& sequence : running) {
    sequence.history = store.begin(std::move(sequence.history.tokens));
    sequence.is_awaited = sequence.is_parked = false;
    sequence.draft.clear();
  }
}

void Scheduler::drop_branches(SequenceId trunk) {
  running.remove_if([&](Sequence& sequence) {
    if (!sequence.branch || sequence.owner() != trunk) return false;
    store.release(sequence.history);
    return true;
  });
}

std::vector<Sampled> Scheduler::join_branches(SequenceId trunk) {
  Sequence* best = nullptr;
  for (Sequence& sequence : running) {
    if (!sequence.branch || sequence.owner() != trunk) continue;
    if (!sequence.is_parked) return {};
    if (best == nullptr || sequence.branch->mean_logprob() > best->branch->mean_logprob()) best = &sequence;
  }
  if (best == nullptr) return {};
  Sequence& joined = *std::ranges::find(running, trunk, &Sequence::id);
  // A branch that ended with its first token has no pages.
  if (best->history.computed > joined.history.computed) {
    std::swap(joined.history, best->history);
  } else {
    joined.history.tokens = best->history.tokens;
  }
  joined.paused = best->paused;
  joined.prompt_scores.clear();
  joined.has_written = true;
  joined.is_parked = false;
  std::vector<Sampled> tokens = std::move(best->branch->tokens);
  drop_branches(trunk);
  return tokens;
}

void Scheduler::retire(SequenceId owner) {
  drop_branches(owner);
  const auto sequence = std::ranges::find(running, owner, &Sequence::id);
  if (sequence == running.end()) return;
  // A batch of embeddings would push every conversation out of the cache.
  sequence->task.embeds ? store.release(sequence->history) : store.keep(std::move(sequence->history));
  running.erase(sequence);
}

PageCounts Scheduler::pages() const {
  std::vector<const History*> histories;
  for (const Sequence& sequence : running) histories.push_back(&sequence.history);
  return store.count_pages(histories);
}

// Gives a sequence that has no pages the longest prefix on offer. False if it should wait for a longer one.
bool Scheduler::take_prefix(Sequence& sequence, std::span<History* const> older) {
  if (sequence.reads_every_row()) return true;
  History& history = sequence.history;
  int promised = 0;
  for (History* other : older) {
    const int shared = std::min(common_prefix(history, *other), history.pending() - 1);
    if (shared <= other->computed) continue;
    promised = std::max(promised, shared);
    if (shared >= kWorthWaitingFor) other->want_checkpoint(shared);
  }
  store.reuse(history, older);
  return promised < history.computed + kWorthWaitingFor;
}

// A sequence begins only when its tokens fit beside all older ones', so that little work is lost to preemption.
std::vector<Scheduler::Share> Scheduler::ready_sequences() {
  std::vector<Share> shares;
  std::vector<History*> admitted;
  bool is_full = false;
  for (auto sequence = running.begin(); sequence != running.end(); ++sequence) {
    History& history = sequence->history;
    if (sequence->is_parked) {
      if (history.computed > 0) admitted.push_back(&history);
      continue;
    }
    const bool is_new = history.computed == 0 && !sequence->is_awaited;
    if (is_new && (is_full || !take_prefix(*sequence, admitted))) {
      store.release(history);
      continue;
    }
    admitted.push_back(&history);
    if (is_new && admitted.size() > 1 && !store.could_hold(admitted, capacity.batch_rows)) {
      is_full = true;
      store.release(history);
      continue;
    }
    if (!sequence->has_run) sequence->reused_tokens = history.computed;
    if (!sequence->is_awaited) shares.push_back({sequence, 0, history.computed});
  }

  // A batch reads out logits or hidden rows, so the two kinds take turns.
  const auto embeds = [](const Share& share) { return share.sequence->task.embeds; };
  read_hidden_ = std::ranges::any_of(shares, embeds) && (!read_hidden_ || std::ranges::all_of(shares, embeds));
  std::erase_if(shares, [&](const Share& share) { return embeds(share) != read_hidden_; });
  return shares;
}

void Scheduler::allot(std::vector<Share>& shares, int depth, int most_prompt_rows) const {
  // Equal groups of sequences keep every stage of a pipeline busy.
  int places = std::min(capacity.readout_rows, (static_cast<int>(running.size()) + depth - 1) / depth);
  int spare_readouts = capacity.readout_rows - places;
  int free_rows = capacity.batch_rows;
  const auto pending = [](const Share* share) { return share->sequence->history.pending(); };
  const auto give = [&](Share* share, int most) {
    int rows = std::min(most, pending(share) - share->rows);
    if (reads_whole_texts) rows = pending(share) - share->rows <= free_rows ? pending(share) - share->rows : 0;
    if (rows == 0 || (share->rows == 0 && places == 0)) return 0;
    if (share->sequence->reads_every_row() && !read_hidden_) {
      const int own = share->rows == 0 ? 1 : 0;
      rows = std::min(rows, own + spare_readouts);
      spare_readouts -= rows - own;
    }
    if (share->rows == 0) --places;
    share->rows += rows;
    return rows;
  };

  std::vector<Share*> prompts;
  for (Share& share : shares) {
    if (pending(&share) > 1) {
      prompts.push_back(&share);
    } else {
      free_rows -= give(&share, free_rows);
    }
  }
  if (prompts.empty()) return;
  if (!reads_whole_texts) free_rows = std::min(free_rows, most_prompt_rows);
  free_rows -= give(prompts.front(), (free_rows + 1) / 2);
  std::ranges::stable_sort(prompts, {}, pending);
  for (Share* share : prompts) free_rows -= give(share, free_rows);
}

// Only in a batch with no prompt, where more rows cost little.
void Scheduler::add_drafts(std::span<const Share> shares) const {
  std::vector<Sequence*> writers;
  for (const Share& share : shares) {
    if (share.rows == 0) continue;
    if (!share.sequence->is_writing()) return;
    writers.push_back(&*share.sequence);
  }
  const int rows = static_cast<int>(writers.size());
  const int spare_rows = std::min(capacity.batch_rows, capacity.readout_rows) - rows;
  if (rows > 0 && spare_rows > 0) drafter->propose(writers, rows, spare_rows);
}

void Scheduler::preempt(Sequence& sequence, Schedule& schedule) {
  if (sequence.history.computed > 0 && sequence.has_run) ++schedule.preemptions;
  store.release(sequence.history);
}

Room Scheduler::make_room(const Share& share, Schedule& schedule) {
  std::vector<Token>& draft = share.sequence->draft;
  const auto extend = [&] {
    const int guesses = static_cast<int>(draft.size());
    return store.extend(share.sequence->history, share.rows + guesses, schedule.batch.copies, guesses);
  };
  // What is given up, cheapest first: the draft, every checkpoint, and then the youngest sequences' pages.
  Room room = extend();
  if (room != Room::enough && !draft.empty()) {
    draft.clear();
    room = extend();
  }
  if (room != Room::no_pages) return room;
  for (auto other = running.rbegin(); other != running.rend(); ++other)
    store.spare_checkpoints(other->history, share.rows);
  for (auto youngest = std::prev(running.end());; --youngest) {
    room = extend();
    if (room != Room::no_pages || youngest == share.sequence) return room;
    preempt(*youngest, schedule);
  }
}

Schedule Scheduler::schedule(int depth, int most_prompt_rows) {
  std::vector<Share> shares = ready_sequences();
  allot(shares, depth, most_prompt_rows);
  for (const Share& share : shares) share.sequence->draft.clear();
  if (drafter != nullptr) add_drafts(shares);
  Schedule schedule;
  schedule.batch.reads_hidden = read_hidden_;
  for (const Share& share : shares) {
    Sequence& sequence = *share.sequence;
    History& history = sequence.history;
    if (share.rows == 0 || history.computed != share.computed) continue;
    const Room room = make_room(share, schedule);
    if (room == Room::no_pages) {
      // It has taken the place of an older one, which is the only one that could free some.
      if (schedule.sequences.empty() && shares.front().rows == 0) preempt(sequence, schedule);
      break;
    }
    if (room == Room::no_memory) {
      schedule.failures.push_back({sequence.owner(), out_of_memory(history)});
      store.release(history);
      running.erase(share.sequence);
      continue;
    }
    const int readout_rows = sequence.reads_every_row() ? share.rows : (share.rows == history.pending() ? 1 : 0);
    add_rows(schedule.batch, history, share.rows, readout_rows, sequence.candidates());
    BatchSequence& part = schedule.batch.sequences.back();
    part.reads_attention = sequence.task.sampling.entropy && !sequence.task.embeds;
    part.rows += static_cast<int>(sequence.draft.size());
    part.readout_rows += static_cast<int>(sequence.draft.size());
    schedule.batch.tokens.insert(schedule.batch.tokens.end(), sequence.draft.begin(), sequence.draft.end());
    schedule.sequences.push_back(&sequence);
    sequence.has_run = true;
  }
  // Parked sequences may hold the pages that the branches they wait for need.
  if (schedule.sequences.empty() && std::ranges::none_of(running, &Sequence::is_awaited)) {
    for (Sequence& sequence : running) {
      if (sequence.is_parked) preempt(sequence, schedule);
    }
  }
  return schedule;
}

}  // namespace caravan
