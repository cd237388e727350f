#pragma once

#include <vector>

#include "engine/drafter.h"
#include "engine/step_costs.h"

namespace caravan {

class Engine;

// Drafts from the text so far, and from a small model if there is one. Each step drafts the rows that promise the most
// tokens a second, by the measured chances and costs: none, if none pays.
class Speculator final : public Drafter {
 public:
  // `small_model` may be null. It must outlive this, and take no other work. `vocabulary` is the large model's.
  Speculator(Engine* small_model, int vocabulary) : small_model_(small_model), vocabulary_(vocabulary) {}

  void propose(std::span<Sequence* const> writers, int rows, int spare_rows) override;
  void observe(int rows, double seconds) override { costs_.observe(rows, seconds); }

 private:
  struct Guess {
    double chance = 0;  // that it and the sequence's earlier guesses are right
    size_t writer = 0;
    int model_steps = 0;  // that the small model needs to reach it; 0 if it is looked up
  };

  void add_guesses(std::vector<Guess>& guesses, size_t writer, Sequence& sequence, int most) const;
  size_t worthwhile(std::span<const Guess> guesses, int rows) const;
  void ask_small_model(std::span<Sequence* const> writers, std::span<const int> counts);

  Engine* small_model_;
  int vocabulary_;
  StepCosts costs_;
  double model_step_seconds_ = 0;
};

}  // namespace caravan
