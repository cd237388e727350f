#include "engine/engine.h"

#include <algorithm>
#include <cassert>

#include "base/error.h"
#include "model/executor.h"
#include "model/pooling.h"

namespace caravan {

Engine::Engine(Executor& executor, const ModelSpec& spec, const Capacity& capacity, GrowthCheck may_grow)
    : executor_(executor),
      vocabulary_(spec.vocabulary),
      width_(spec.width),
      pooling_(spec.pooling),
      scheduler_(cache_windows(spec), capacity, std::move(may_grow)) {
  scheduler_.reads_whole_texts = spec.is_encoder;
}

void Engine::check_writes() const {
  if (scheduler_.reads_whole_texts) refuse_to_write();
}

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
    for (Flight& flight : flights_) flight.writing_rows = 0;
    while (!flights_.empty()) land();
    executor_.prepare();
  } catch (const Moved& moved) {
    start_over(moved.capacity);
  }
}

void Engine::start_over(const Capacity& capacity) {
  scheduler_.start_over(capacity);
  flights_.clear();
  std::erase_if(running(), [&](Sequence& sequence) {
    sequence.most_tokens = std::min<size_t>(sequence.most_tokens, context());
    if (sequence.history.tokens.size() + (sequence.task.embeds ? 0 : 1) <= sequence.most_tokens) return false;
    failures_.push_back(
        {sequence.id, fmt::format("The devices that are left hold a context of {} tokens, and this one already has {}.",
                                  context(), sequence.history.tokens.size())});
    return true;
  });
}

SequenceId Engine::start(Generation generation) {
  if (running().empty()) prepare();
  const size_t prompt = generation.prompt.size();
  const size_t room = context();
  if (prompt == 0) fail("The prompt is empty, so there is nothing to continue.");
  if (!generation.embeds) check_writes();
  if (prompt + (generation.embeds ? 0 : 1) > room) {
    fail("The prompt has {} tokens, which leaves no room to answer in a context of {}. Shorten it, or raise --context.",
         prompt, room);
  }
  if (generation.max_tokens.value_or(1) < 1) fail("The most tokens to generate must be 1 or more.");
  check_ids(generation.prompt);
  validate(generation.sampling);
  for (const auto& [token, bias] : generation.sampling.biases) check_ids({&token, 1});
  if (generation.sampling.entropy) check_ids(generation.sampling.entropy->pause);
  running().push_back({.id = next_id_,
                       .history = scheduler_.store.begin(std::move(generation.prompt)),
                       .most_tokens = std::min(room, prompt + generation.max_tokens.value_or(context())),
                       .pooling = pooling_});
  running().back().task = std::move(generation);
  return next_id_++;
}

bool Engine::is_writing() const { return std::ranges::any_of(running(), &Sequence::has_written); }

void Engine::launch() {
  while (std::ssize(flights_) < executor_.depth()) {
    Schedule schedule = scheduler_.schedule(executor_.depth(), prompt_rows_);
    work_.preemptions += schedule.preemptions;
    failures_.insert(failures_.end(), schedule.failures.begin(), schedule.failures.end());
    const Batch& batch = schedule.batch;
    Flight flight{.row_size = batch.reads_hidden ? width_ : vocabulary_};
    const uint64_t earlier_prompt_rows = work_.prompt_rows;
    // Batches run in order, so a later one may already count on this one's pages.
    for (size_t index = 0; index < batch.sequences.size(); ++index) {
      Sequence& sequence = *schedule.sequences[index];
      const BatchSequence& part = batch.sequences[index];
      if (!sequence.is_writing()) work_.prompt_rows += part.rows;
      scheduler_.store.advance(sequence.history, part.rows - static_cast<int>(sequence.draft.size()));
      sequence.is_awaited = sequence.history.pending() == 0;
      flight.readings.push_back({sequence.id, part.first_position + part.rows - part.readout_rows, part.readout_rows});
    }
    if (work_.prompt_rows == earlier_prompt_rows) flight.writing_rows = static_cast<int>(batch.tokens.size());
    for (const Failure& failure : schedule.failures) scheduler_.retire(failure.sequence);
    if (batch.sequences.empty()) return;
    executor_.submit(batch);
    flights_.push_back(std::move(flight));
  }
}

// The rows after the last token's are its draft's, and count while each guess is the token that was sampled.
void Engine::take_rows(Sequences::iterator sequence, std::span<const Row> rows, std::vector<Sampled>& results) {
  const size_t earlier_results = results.size();
  const SequenceId owner = sequence->owner();
  const auto follow = [&](Sequence& grown) {
    if (scheduler_.drafter != nullptr) grown.guessing.lookup.follow(grown.history.tokens);
  };
  Sequences branches;
  size_t accepted = 0;
  for (const Row& row : rows) {
    std::optional<Sampled> result = sequence->read(row, branches);
    if (sequence->is_parked) break;
    if (!result) continue;
    result->was_drafted = accepted > 0;
    const Sampled& sampled = results.emplace_back(std::move(*result));
    if (sampled.finish != Finish::none) break;
    follow(*sequence);
    if (accepted == sequence->draft.size()) break;
    const bool is_hit = sampled.token == sequence->draft[accepted];
    if (sequence->guessing.is_from_model) sequence->guessing.model_hits.count(is_hit);
    if (!is_hit) break;
    ++accepted;
    // Unless it was preempted in flight.
    if (sequence->history.computed > 0) scheduler_.store.advance(sequence->history, 1);
  }
  if (!sequence->is_awaited) scheduler_.store.trim(sequence->history);

  if (sequence->is_parked) {
    for (Sequence& branch : branches) branch.id = next_id_++;
    running().splice(std::next(sequence), branches);
    std::ranges::move(scheduler_.join_branches(owner), std::back_inserter(results));
    follow(*std::ranges::find(running(), owner, &Sequence::id));
  }
  if (results.size() > earlier_results && results.back().finish != Finish::none) scheduler_.retire(owner);
}

std::vector<Sampled> Engine::land() {
  const Flight flight = std::move(flights_.front());
  flights_.pop_front();
  const std::span<float> values = executor_.next();
  const std::span<const AttentionSignals> attention = executor_.attention();
  if (scheduler_.drafter != nullptr && flight.writing_rows > 0) {
    scheduler_.drafter->observe(flight.writing_rows, flight.clock.seconds());
  }
  std::vector<Sampled> results;
  size_t index = 0;
  for (const Reading& reading : flight.readings) {
    std::vector<Row> rows;
    for (int row = 0; row < reading.rows; ++row, ++index) {
      rows.push_back({reading.first_position + row, values.subspan(index * flight.row_size, flight.row_size),
                      attention.empty() ? AttentionSignals() : attention[index]});
    }
    const auto sequence = std::ranges::find(running(), reading.sequence, &Sequence::id);
    if (sequence == running().end()) continue;
    const SequenceId owner = sequence->owner();
    try {
      take_rows(sequence, rows, results);
    } catch (const Error& error) {
      failures_.push_back({owner, error.what(), dynamic_cast<const ConstraintFailure*>(&error) != nullptr});
      scheduler_.retire(owner);
    }
  }
  work_.written_tokens += std::ranges::count_if(results, [](const Sampled& one) { return one.embedding.empty(); });
  return results;
}

std::vector<Sampled> Engine::step() {
  if (idle()) return {};
  try {
    if (running().empty()) throw Error(failures_.front().message);
    launch();
    return flights_.empty() ? std::vector<Sampled>() : land();
  } catch (const Moved& moved) {
    start_over(moved.capacity);
    return {};
  } catch (...) {
    for (Sequence& sequence : running()) scheduler_.store.release(sequence.history);
    running().clear();
    failures_.clear();
    // The failed batch may not have written the pages that it was counted for.
    scheduler_.store.forget_finished();
    throw;
  }
}

void Engine::stop(SequenceId sequence) {
  scheduler_.retire(sequence);
  std::erase_if(failures_, [&](const Failure& failure) { return failure.sequence == sequence; });
}

void Engine::score(std::span<const Token> tokens, const std::function<void(std::span<const float>)>& visit) {
  assert(idle());
  check_writes();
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
  History history = scheduler_.store.begin({tokens.begin(), tokens.end()});
  history.checkpoints.clear();
  try {
    for (size_t row = 0; row < tokens.size();) {
      while (history.pending() > 0 && std::ssize(flights_) < executor_.depth()) {
        const int rows =
            std::min({history.pending(), scheduler_.capacity.batch_rows, scheduler_.capacity.readout_rows});
        Batch batch;
        const Room room = scheduler_.store.extend(history, rows, batch.copies);
        if (room == Room::no_memory) throw Error(out_of_memory(history));
        assert(room == Room::enough && "the pages hold at least one whole context");
        add_rows(batch, history, rows, rows);
        executor_.submit(batch);
        flights_.emplace_back();
        scheduler_.store.advance(history, rows);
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
    scheduler_.store.release(history);
    throw;
  }
  scheduler_.store.release(history);
}

}  // namespace caravan
