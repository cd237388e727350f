#pragma once

#include <gmock/gmock.h>

#include <deque>
#include <map>

#include "base/error.h"
#include "compute/cache_shape.h"
#include "engine/engine.h"
#include "model/executor.h"
#include "support/tiny_model.h"

namespace caravan::testing {

inline constexpr int kVocabulary = 101;

// A model whose next token is a hash of all that each cache group can see.
template <class TokenAt>
Token next_token(const std::vector<int>& windows, int position, TokenAt token_at) {
  uint64_t hash = 0;
  for (size_t group = 0; group < windows.size(); ++group) {
    for (int seen = windows[group] <= 0 ? 0 : std::max(0, position + 1 - windows[group]); seen <= position; ++seen) {
      hash = hash * 1000003 + token_at(group, seen);
    }
  }
  return static_cast<Token>((hash >> 8) % kVocabulary);
}

// Keeps tokens where a model would keep keys and values, so any mistake with pages changes the text.
class HashExecutor final : public Executor {
 public:
  HashExecutor(std::vector<int> windows, Capacity capacity)
      : windows_(std::move(windows)), capacity_(std::move(capacity)) {
    for (const int pages : capacity_.pages) slots_.emplace_back(pages, std::vector<Token>(kPageTokens, -1));
  }

  void submit(const Batch& batch) override {
    if (broken) fail("The device is gone.");
    move_if_asked();
    EXPECT_LT(in_flight_.size(), stages);
    EXPECT_LE(batch.tokens.size(), capacity_.batch_rows);
    EXPECT_TRUE(batch.reads_hidden || batch.readout_rows() <= capacity_.readout_rows);
    computed_rows += batch.tokens.size();
    for (const PageCopy& copy : batch.copies) slots_[copy.group].at(copy.to) = slots_[copy.group].at(copy.from);
    auto token = batch.tokens.begin();
    logits_.clear();
    for (const BatchSequence& sequence : batch.sequences) {
      for (int row = 0; row < sequence.rows; ++row, ++token) {
        const int position = sequence.first_position + row;
        for (size_t group = 0; group < windows_.size(); ++group) {
          if (windows_[group] == kRecurrent) carry_state(sequence, group, position);
          slot(sequence, group, position, position) = *token;
        }
        if (row < sequence.rows - sequence.readout_rows) continue;
        const Token best = next_token(windows_, position,
                                      [&](size_t group, int seen) { return slot(sequence, group, seen, position); });
        const int size = batch.reads_hidden ? tiny_spec({0}).width : kVocabulary;
        logits_.resize(logits_.size() + size);
        logits_[logits_.size() - size + best % size] = height(best);
      }
    }
    in_flight_.push_back(logits_);
    most_in_flight = std::max(most_in_flight, in_flight_.size());
  }
  std::span<float> next() override {
    move_if_asked();
    logits_ = in_flight_.at(0);
    in_flight_.pop_front();
    return logits_;
  }
  int depth() const override { return stages; }

  float (*height)(Token best) = [](Token) { return 1.0F; };  // its logit; the others are 0
  int stages = 1;
  size_t most_in_flight = 0;
  std::optional<Capacity> moves_to;
  size_t computed_rows = 0;
  bool broken = false;

 private:
  void move_if_asked() {
    if (!moves_to) return;
    capacity_ = *std::exchange(moves_to, std::nullopt);
    in_flight_.clear();
    for (auto& group : slots_) std::ranges::fill(group, std::vector<Token>(kPageTokens, -1));
    throw Moved(capacity_);
  }

  // A recurrent page holds every token so far.
  void carry_state(const BatchSequence& sequence, size_t group, int position) {
    if (position % kChunkTokens != 0) return;
    const PageTable& table = sequence.pages[group];
    std::vector<Token>& page = slots_[group].at(table.at(position / kChunkTokens));
    if (position > 0) page = slots_[group].at(table.at(position / kChunkTokens - 1));
    page.resize(position);
    page.resize(position + kChunkTokens, -1);
  }

  Token& slot(const BatchSequence& sequence, size_t group, int position, int seen_from) {
    if (windows_[group] == kRecurrent)
      return slots_[group].at(sequence.pages[group].at(seen_from / kChunkTokens)).at(position);
    return slots_[group].at(sequence.pages[group].at(position / kPageTokens))[position % kPageTokens];
  }

  std::vector<int> windows_;
  Capacity capacity_;
  std::vector<std::vector<std::vector<Token>>> slots_;  // [group][page][token]
  std::vector<float> logits_;
  std::deque<std::vector<float>> in_flight_;
};

struct Bench {
  Bench(const std::vector<int>& group_windows, const Capacity& capacity)
      : windows(group_windows),
        executor(windows, capacity),
        engine(executor, tiny_spec(windows), capacity,
               [this](std::span<const int> written, std::span<const int> wanted) {
                 growths.emplace_back(written[0], wanted[0]);
                 return !memory_is_taken;
               }) {}

  SequenceId start(const std::vector<Token>& prompt, std::optional<int> most, std::vector<Token> ends = {}) {
    return start({prompt, {.temperature = 0}, most, std::move(ends)});
  }
  SequenceId start(const Generation& generation) {
    const SequenceId id = engine.start(generation);
    texts[id] = generation.prompt;
    return id;
  }
  Token after(const std::vector<Token>& text, size_t position) const {
    return next_token(windows, static_cast<int>(position), [&](size_t /*group*/, int seen) { return text[seen]; });
  }
  // Checks every token against the model run with no cache.
  void step() {
    for (const Sampled& sampled : engine.step()) {
      std::vector<Token>& text = texts.at(sampled.sequence);
      latest[sampled.sequence] = sampled;
      if (!sampled.embedding.empty()) continue;
      ASSERT_EQ(sampled.token, after(text, text.size() - 1));
      text.push_back(sampled.token);
    }
  }
  void finish() {
    for (int steps = 0; !engine.idle(); ++steps) {
      ASSERT_LT(steps, 100000);
      step();
    }
  }

  std::vector<int> windows;
  HashExecutor executor;
  Engine engine;
  std::map<SequenceId, std::vector<Token>> texts;
  std::map<SequenceId, Sampled> latest;
  bool memory_is_taken = false;
  std::vector<std::pair<int, int>> growths;
};

}  // namespace caravan::testing
