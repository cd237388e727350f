#include "engine/engine.h"

#include <algorithm>
#include <cassert>

#include "base/error.h"
#include "model/executor.h"

namespace caravan {

Engine::Engine(Executor& executor, const ModelSpec& spec, const Capacity& capacity, GrowthCheck may_grow)
    : executor_(executor),
      vocabulary_(spec.vocabulary),
      width_(spec.width),
      scheduler_(cache_windows(spec), capacity, std::move(may_grow)) {}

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
  scheduler_.start_over(capacity);
  flights_.clear();
  std::erase_if(running(), [&](Sequence& sequence) {
    sequence.most_tokens = std::min<size_t>(sequence.most_tokens, context());
    if (sequence.history.tokens.size() < sequence.most_tokens) return false;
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
  if (prompt >= room) {
    fail("The prompt has {} tokens, which leaves no room to answer in a context of {}. Shorten it, or raise --context.",
         prompt, room);
  }
  if (generation.max_tokens.value_or(1) < 1) fail("The most tokens to generate must be 1 or more.");
  check_ids(generation.prompt);
  validate(generation.sampling);
  for (const auto& [token, bias] : generation.sampling.biases) check_ids({&token, 1});
  running().push_back({.id = next_id_,
                       .history = scheduler_.store.begin(std::move(generation.prompt)),
                       .most_tokens = std::min(room, prompt + generation.max_tokens.value_or(context()))});
  running().back().task = std::move(generation);
  return next_id_++;
}

bool Engine::is_writing() const { return std::ranges::any_of(running(), &Sequence::has_written); }

void Engine::launch() {
  while (std::ssize(flights_) < executor_.depth()) {
    Schedule schedule = scheduler_.schedule(executor_.depth(), prompt_rows_);
    std::ranges::move(schedule.failures, std::back_inserter(failures_));
    work_.preemptions += schedule.preemptions;
    const Batch& batch = schedule.batch;
    if (batch.sequences.empty()) return;
    executor_.submit(batch);
    // Batches run in order, so a later one may already count on this one's pages.
    Flight& flight = flights_.emplace_back();
    flight.row_size = batch.reads_hidden ? width_ : vocabulary_;
    for (size_t index = 0; index < batch.sequences.size(); ++index) {
      Sequence& sequence = *schedule.sequences[index];
      const BatchSequence& part = batch.sequences[index];
      (sequence.has_written && sequence.history.pending() == 1 ? work_.written_rows : work_.prompt_rows) += part.rows;
      scheduler_.store.advance(sequence.history, part.rows);
      sequence.is_awaited = sequence.history.pending() == 0;
      flight.readings.push_back({sequence.id, sequence.history.computed - part.readout_rows, part.readout_rows});
    }
  }
}

std::vector<Sampled> Engine::land() {
  const Flight flight = std::move(flights_.front());
  flights_.pop_front();
  std::span<float> left = executor_.next();
  std::vector<Sampled> results;
  for (const Reading& reading : flight.readings) {
    const std::span<float> rows = left.first(static_cast<size_t>(reading.rows) * flight.row_size);
    left = left.subspan(rows.size());
    const auto sequence = std::ranges::find(running(), reading.sequence, &Sequence::id);
    if (sequence == running().end()) continue;
    try {
      for (int row = 0; row < reading.rows; ++row) {
        std::optional<Sampled> result = sequence->read(
            reading.first_position + row, rows.subspan(static_cast<size_t>(row) * flight.row_size, flight.row_size));
        if (!result) continue;
        if (result->finish != Finish::none) scheduler_.retire(sequence);
        results.push_back(std::move(*result));
      }
    } catch (const Error& error) {
      failures_.push_back({sequence->id, error.what()});
      scheduler_.retire(sequence);
    }
  }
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
  const auto found = std::ranges::find(running(), sequence, &Sequence::id);
  if (found != running().end()) scheduler_.retire(found);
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
  History history = scheduler_.store.begin({tokens.begin(), tokens.end()});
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
