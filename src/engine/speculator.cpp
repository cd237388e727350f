#include "engine/speculator.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/stopwatch.h"
#include "engine/engine.h"

namespace caravan {
namespace {

// Chances and costs are estimates, and the best of many estimates flatters.
constexpr double kLeastGain = 1.05;
// A lookup is free, so it need not be quite as likely as the small model.
constexpr double kLookupAdvantage = 1.25;
// The small model reads a long prompt in slices, so that no step pauses for long.
constexpr size_t kMostCatchUp = 64;

}  // namespace

void Speculator::add_guesses(std::vector<Guess>& guesses, size_t writer, Sequence& sequence, int most) const {
  Guessing& guessing = sequence.guessing;
  const std::vector<double> looked_up = guessing.lookup.chances(most);
  const double hit = guessing.model_hits.chance();
  const bool asks_model = small_model_ != nullptr && (looked_up.empty() || looked_up[0] * kLookupAdvantage < hit) &&
                          std::ssize(sequence.history.tokens) + most < small_model_->context();
  if (!asks_model) {
    for (const double chance : looked_up) guesses.push_back({chance, writer, 0});
    return;
  }
  for (int steps = 1; steps <= most; ++steps) guesses.push_back({std::pow(hit, steps), writer, steps});
}

size_t Speculator::worthwhile(std::span<const Guess> guesses, int rows) const {
  size_t best = 0;
  double best_rate = kLeastGain * rows / costs_.seconds(rows);
  double tokens = rows;
  int model_steps = 0;
  for (size_t count = 1; count <= guesses.size(); ++count) {
    tokens += guesses[count - 1].chance;
    model_steps = std::max(model_steps, guesses[count - 1].model_steps);
    const double rate = tokens / (costs_.seconds(rows + static_cast<int>(count)) + model_steps * model_step_seconds_);
    if (rate <= best_rate) continue;
    best = count;
    best_rate = rate;
  }
  return best;
}

void Speculator::propose(std::span<Sequence* const> writers, int rows, int spare_rows) {
  if (!costs_.is_known()) return;
  std::vector<Guess> guesses;
  for (size_t writer = 0; writer < writers.size(); ++writer) {
    add_guesses(guesses, writer, *writers[writer], std::min(spare_rows, writers[writer]->room_for_draft()));
  }
  std::ranges::stable_sort(guesses, std::greater(), &Guess::chance);
  guesses.resize(std::min<size_t>(guesses.size(), spare_rows));
  guesses.resize(worthwhile(guesses, rows));

  std::vector<int> looked_up(writers.size());
  std::vector<int> modelled(writers.size());
  for (const Guess& guess : guesses) ++(guess.model_steps == 0 ? looked_up : modelled)[guess.writer];
  for (size_t writer = 0; writer < writers.size(); ++writer) {
    Sequence& sequence = *writers[writer];
    sequence.draft = sequence.guessing.lookup.draft(sequence.history.tokens, looked_up[writer]);
    sequence.guessing.is_from_model = modelled[writer] > 0;
    // So that a model which did badly is tried again.
    if (modelled[writer] == 0) sequence.guessing.model_hits.fade();
  }
  if (small_model_ != nullptr) ask_small_model(writers, modelled);
}

// It samples with the same seed and positions, so where the two models agree, so do their draws.
void Speculator::ask_small_model(std::span<Sequence* const> writers, std::span<const int> counts) {
  model_step_seconds_ *= 1 - kHopeRate;
  size_t new_tokens = 0;
  std::map<SequenceId, Sequence*> askers;
  for (size_t writer = 0; writer < writers.size(); ++writer) {
    if (counts[writer] == 0) continue;
    Sequence& sequence = *writers[writer];
    const std::vector<Token>& tokens = sequence.history.tokens;
    size_t& known = sequence.guessing.known_to_model;
    new_tokens += std::min(tokens.size() - known, kMostCatchUp);
    known = std::min(tokens.size(), known + kMostCatchUp);
    const bool is_behind = known < tokens.size();
    Generation task{.prompt = {tokens.begin(), tokens.begin() + static_cast<ptrdiff_t>(known)},
                    .sampling = sequence.task.sampling,
                    .max_tokens = is_behind ? 1 : counts[writer]};
    if (std::ranges::max(task.prompt) >= small_model_->vocabulary()) continue;
    task.sampling.entropy.reset();
    task.sampling.biases.clear();
    const SequenceId id = small_model_->start(std::move(task));
    if (!is_behind) askers[id] = &sequence;
  }
  while (!small_model_->idle()) {
    const Stopwatch clock;
    const uint64_t earlier_rows = small_model_->work().prompt_rows;
    for (const Sampled& sampled : small_model_->step()) {
      const auto asker = askers.find(sampled.sequence);
      if (asker != askers.end()) asker->second->draft.push_back(std::min(sampled.token, vocabulary_ - 1));
    }
    small_model_->take_failures();
    // Reading new tokens says nothing of the next draft's cost. Reading old ones again does.
    const uint64_t read = small_model_->work().prompt_rows - earlier_rows;
    if (read > 2 * askers.size() && read <= new_tokens) continue;
    const double earlier = model_step_seconds_;
    model_step_seconds_ =
        earlier == 0 ? clock.seconds() : std::lerp(earlier, std::min(clock.seconds(), kMostSurprise * earlier), 0.25);
  }
}

}  // namespace caravan
