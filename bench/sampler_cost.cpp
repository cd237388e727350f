#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <random>
#include <vector>

#include "base/error.h"
#include "base/stopwatch.h"
#include "compute/cache_shape.h"
#include "measure.h"
#include "model/limits.h"
#include "runtime/loaded_model.h"

namespace caravan::bench {
namespace {

constexpr int kRounds = 500;
constexpr int kAlternatives = 5;

struct Way {
  std::string name;
  Generation generation;
  std::vector<double> seconds;  // one for each round
};

std::vector<Way> ways() {
  const Generation standard{.max_tokens = 1};
  Generation entropy = standard;
  entropy.sampling = entropy_sampling();
  Generation shown = entropy;
  shown.alternatives = kAlternatives;
  return {{"Standard", standard}, {"Entropy", entropy}, {"Entropy, with each token's scores", shown}};
}

Sampled finish(Engine& engine) {
  std::vector<Sampled> sampled;
  while (sampled.empty()) sampled = engine.step();
  return sampled[0];
}

void print_row(const Way& way, const Way& standard) {
  std::vector<double> extras(kRounds);
  std::ranges::transform(way.seconds, standard.seconds, extras.begin(),
                         [](double own, double usual) { return 100 * (own / usual - 1); });
  std::ranges::sort(extras);
  // The number of rounds below the true median is binomial, with a deviation of half their root.
  const auto margin = static_cast<int>(std::ceil(0.98 * std::sqrt(kRounds)));
  const auto total = [](const Way& of) { return std::reduce(of.seconds.begin(), of.seconds.end()); };
  fmt::print("| {} | {:.2f} | {:+.1f}% | {:+.1f}% ({:+.1f} to {:+.1f}) |\n", way.name, 1e3 * total(way) / kRounds,
             100 * (total(way) / total(standard) - 1), extras[kRounds / 2], extras[kRounds / 2 - margin],
             extras[kRounds / 2 + margin]);
}

}  // namespace

// Each step is a generation of one token whose prompt is cached but for its last, so it computes one row.
void print_sampler_costs(const std::string& model, int depth) {
  LoadedModel loaded(model, {.context = std::min(depth, kMostContext) + 4 * kPageTokens});
  Engine& engine = loaded.engine();
  std::mt19937 random(1);
  const auto any_token = [&] { return static_cast<Token>(random() % engine.vocabulary()); };
  std::vector<Token> prompt(depth + 1);
  std::ranges::generate(prompt, any_token);
  engine.start({.prompt = prompt, .max_tokens = 1});
  finish(engine);

  std::vector<Way> all = ways();
  std::map<Regime, int> regimes;
  for (int round = 0; round < kRounds; ++round) {
    for (size_t turn = 0; turn < all.size(); ++turn) {
      Way& way = all[(round + turn) % all.size()];
      prompt.back() = any_token();
      way.generation.prompt = prompt;
      way.generation.sampling.seed = round;
      engine.start(way.generation);
      const Stopwatch clock;
      const Sampled sampled = finish(engine);
      way.seconds.push_back(clock.seconds());
      if (sampled.reused_tokens != depth)
        fail("only {} of {} tokens came from the cache", sampled.reused_tokens, depth);
      if (sampled.score && sampled.score->regime) ++regimes[*sampled.score->regime];
    }
  }

  fmt::print("{} tokens with each sampler in turn, after {} in the cache, on {}\n\n", kRounds, depth, loaded.device());
  fmt::print("| Sampler | Mean step, ms | Extra time in all | Median extra (95% interval) |\n|---|---|---|---|\n");
  for (const Way& way : all) print_row(way, all[0]);
  fmt::print("\nRegimes of the scored tokens:");
  for (const auto& [regime, count] : regimes) fmt::print(" {} {}", name_of(regime), count);
  fmt::print("\n");
}

}  // namespace caravan::bench
