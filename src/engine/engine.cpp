#include "engine/engine.h"

#include <algorithm>
#include <cassert>

#include "base/error.h"
#include "model/executor.h"

namespace caravan {
namespace {

// A new sequence sits out a step if an older one is about to compute this much of its prompt.
constexpr int kWorthWaitingFor = 16;

void add_rows(Batch& batch, const History& history, int rows, int readout_rows, int candidates = 0) {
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

}  // namespace

Engine::Engine(Executor& executor, const ModelSpec& spec, const Capacity& capacity, GrowthCheck may_grow)
    : executor_(executor),
      capacity_(capacity),
      windows_(cache_windows(spec)),
      may_grow_(std::move(may_grow)),
      vocabulary_(spec.vocabulary),
      store_(windows_, capacity.pages, may_grow_) {}

void Engine::check_ids(std::span<const Token> tokens) const {
  for (const Token token : tokens) {
    if (token < 0 || token >= vocabulary_) {
      fail("Token id {} is outside the model's vocabulary, which runs from 0 to {}.", token, vocabulary_ - 1);
    }
  }
}

void Engine::prepare() {
  try {
    // What stopped sequences left in flight.
    while (!flights_.empty()) land();
    executor_.prepare();
  } catch (const Moved& moved) {
    start_over(moved.capacity);
  }
}

void Engine::start_over(const Capacity& capacity) {
  capacity_ = capacity;
  store_ = KvStore(windows_, capacity.pages, may_grow_);
  flights_.clear();
  for (auto next = running_.begin(); next != running_.end();) {
    const auto sequence = next++;
    sequence->history = store_.begin(std::move(sequence->history.tokens));
    sequence->is_awaited = false;
    sequence->most_tokens = std::min<size_t>(sequence->most_tokens, context());
    if (sequence->history.tokens.size() < sequence->most_tokens) continue;
    failures_.push_back(
        {sequence->id,
         fmt::format("The devices that are left hold a context of {} tokens, and this one already has {}.", context(),
                     sequence->history.tokens.size())});
    running_.erase(sequence);
  }
}

SequenceId Engine::start(Generation generation) {
  if (running_.empty()) prepare();
  const size_t prompt = generation.prompt.size();
  const size_t room = context();
  if (prompt == 0) fail("The prompt is empty, so there is nothing to continue.");
  if (prompt >= room) {
    fail("The prompt has {} tokens, which leaves no room to answer in a context of {}. Shorten it, or raise --context.",
         prompt, room);
  }
  if (generation.max_tokens.value_or(1) < 1) fail("The most tokens to generate must be 1 or more.");
  check_ids(generation.prompt);
  validate(generation.sampling);
  running_.push_back({next_id_, store_.begin(std::move(generation.prompt)), generation.sampling,
                      std::move(generation.end_tokens),
                      std::min(room, prompt + generation.max_tokens.value_or(context()))});
  return next_id_++;
}

// Gives a sequence that has no pages the longest prefix on offer. False if it should wait for a longer one.
bool Engine::admit(Sequences::iterator sequence) {
  History& history = sequence->history;
  std::vector<const History*> donors;
  int promised = 0;
  for (auto older = running_.begin(); older != sequence; ++older) {
    donors.push_back(&older->history);
    const int shared = std::min(common_prefix(history, older->history), history.pending() - 1);
    if (shared > older->history.computed) promised = std::max(promised, shared);
  }
  store_.reuse(history, donors);
  if (promised >= history.computed + kWorthWaitingFor) {
    store_.release(history);
    return false;
  }
  if (!sequence->reused_tokens) sequence->reused_tokens = history.computed;
  return true;
}

// Takes pages from the youngest sequences if need be. They replay their tokens later, with the same result.
Room Engine::make_room(Sequences::iterator sequence, int rows, Batch& batch) {
  for (auto youngest = std::prev(running_.end());; --youngest) {
    const Room room = store_.extend(sequence->history, rows, batch.copies);
    if (room != Room::no_pages || youngest == sequence) return room;
    store_.release(youngest->history);
  }
}

std::vector<Engine::Sequences::iterator> Engine::schedule(Batch& batch) {
  std::vector<Sequences::iterator> scheduled;
  // Equal groups of sequences keep every stage of a pipeline busy.
  const size_t depth = executor_.depth();
  const size_t most_sequences = std::min<size_t>(capacity_.readout_rows, (running_.size() + depth - 1) / depth);
  for (auto next = running_.begin(); next != running_.end();) {
    const auto sequence = next++;
    const int free_rows = capacity_.batch_rows - static_cast<int>(batch.tokens.size());
    if (free_rows == 0 || scheduled.size() == most_sequences) break;
    if (sequence->is_awaited) continue;
    History& history = sequence->history;
    if (history.computed == 0 && !admit(sequence)) continue;
    const int rows = std::min(history.pending(), free_rows);
    const Room room = make_room(sequence, rows, batch);
    if (room == Room::no_pages) break;
    if (room == Room::no_memory) {
      failures_.push_back({sequence->id, out_of_memory(history)});
      store_.release(history);
      running_.erase(sequence);
      continue;
    }
    add_rows(batch, history, rows, rows == history.pending() ? 1 : 0, candidates_needed(sequence->sampling));
    scheduled.push_back(sequence);
  }
  assert((!scheduled.empty() || running_.empty() || !flights_.empty()) && "the pages hold at least one whole context");
  return scheduled;
}

Sampled Engine::sample_next(Sequences::iterator sequence, std::span<float> logits) {
  std::vector<Token>& tokens = sequence->history.tokens;
  Sampled sampled{sequence->id, sample(logits, tokens, sequence->sampling), Finish::none, *sequence->reused_tokens};
  tokens.push_back(sampled.token);
  if (std::ranges::find(sequence->end_tokens, sampled.token) != sequence->end_tokens.end()) {
    sampled.finish = Finish::end_token;
  } else if (tokens.size() == sequence->most_tokens) {
    sampled.finish = Finish::length;
  }
  if (sampled.finish != Finish::none) retire(sequence);
  return sampled;
}

void Engine::launch() {
  while (std::ssize(flights_) < executor_.depth()) {
    Batch batch;
    const std::vector<Sequences::iterator> scheduled = schedule(batch);
    if (scheduled.empty()) return;
    executor_.submit(batch);
    // Batches run in order, so a later one may already count on this one's pages.
    std::vector<SequenceId>& readers = flights_.emplace_back();
    for (size_t index = 0; index < scheduled.size(); ++index) {
      store_.advance(scheduled[index]->history, batch.sequences[index].rows);
      scheduled[index]->is_awaited = batch.sequences[index].readout_rows > 0;
      if (scheduled[index]->is_awaited) readers.push_back(scheduled[index]->id);
    }
  }
}

std::vector<Sampled> Engine::land() {
  const std::vector<SequenceId> readers = std::move(flights_.front());
  flights_.pop_front();
  const std::span<float> logits = executor_.next();
  std::vector<Sampled> sampled;
  for (size_t row = 0; row < readers.size(); ++row) {
    const auto sequence = std::ranges::find(running_, readers[row], &Sequence::id);
    if (sequence == running_.end()) continue;
    sequence->is_awaited = false;
    sampled.push_back(sample_next(sequence, logits.subspan(row * vocabulary_, vocabulary_)));
  }
  return sampled;
}

std::vector<Sampled> Engine::step() {
  if (idle()) return {};
  try {
    if (running_.empty()) throw Error(failures_.front().message);
    launch();
    return flights_.empty() ? std::vector<Sampled>() : land();
  } catch (const Moved& moved) {
    start_over(moved.capacity);
    return {};
  } catch (...) {
    for (Sequence& sequence : running_) store_.release(sequence.history);
    running_.clear();
    failures_.clear();
    // The failed batch may not have written the pages that it was counted for.
    store_.forget_finished();
    throw;
  }
}

void Engine::retire(Sequences::iterator sequence) {
  store_.keep(std::move(sequence->history));
  running_.erase(sequence);
}

void Engine::stop(SequenceId sequence) {
  const auto found = std::ranges::find(running_, sequence, &Sequence::id);
  if (found != running_.end()) retire(found);
  std::erase_if(failures_, [&](const Failure& failure) { return failure.sequence == sequence; });
}

void Engine::score(std::span<const Token> tokens, const std::function<void(std::span<const float>)>& visit) {
  assert(idle());
  prepare();
  check_ids(tokens);
  for (size_t visited = 0; visited < tokens.size();) {
    try {
      score_from(visited, tokens, visit);
    } catch (const Moved& moved) {
      start_over(moved.capacity);
    }
  }
}

// Rows before `visited` are computed again, but not shown again.
void Engine::score_from(size_t& visited, std::span<const Token> tokens,
                        const std::function<void(std::span<const float>)>& visit) {
  if (tokens.size() > static_cast<size_t>(context())) {
    fail("{} tokens do not fit in a context of {}. Use fewer, or raise --context.", tokens.size(), context());
  }
  History history = store_.begin({tokens.begin(), tokens.end()});
  try {
    for (size_t row = 0; row < tokens.size();) {
      while (history.pending() > 0 && std::ssize(flights_) < executor_.depth()) {
        const int rows = std::min({history.pending(), capacity_.batch_rows, capacity_.readout_rows});
        Batch batch;
        const Room room = store_.extend(history, rows, batch.copies);
        if (room == Room::no_memory) throw Error(out_of_memory(history));
        assert(room == Room::enough && "the pages hold at least one whole context");
        add_rows(batch, history, rows, rows);
        executor_.submit(batch);
        flights_.emplace_back();
        store_.advance(history, rows);
      }
      flights_.pop_front();
      const std::span<const float> logits = executor_.next();
      for (size_t first = 0; first < logits.size(); first += vocabulary_) {
        if (row++ < visited) continue;
        visit(logits.subspan(first, vocabulary_));
        ++visited;
      }
    }
  } catch (...) {
    store_.release(history);
    throw;
  }
  store_.release(history);
}

}  // namespace caravan
