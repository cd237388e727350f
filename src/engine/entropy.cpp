#include "engine/entropy.h"

#include <cmath>

namespace caravan {
namespace {

// Gives `low` for NaN, which damaged weights lead to; the draw then reports them.
float within(float value, float low, float high) { return std::fmin(std::fmax(value, low), high); }

int count_within(float value, int low, int high) {
  return static_cast<int>(within(value, static_cast<float>(low), static_cast<float>(high)));
}

Regime regime_of(const EntropySettings& rule, const Uncertainty& uncertainty) {
  const float entropy = uncertainty.entropy;
  const float varentropy = uncertainty.varentropy;
  if (entropy < rule.confident_entropy_below && varentropy < rule.confident_varentropy_below) return Regime::confident;
  if (entropy > rule.pause_entropy_above && varentropy < rule.pause_varentropy_below) return Regime::pause;
  if (entropy < rule.fork_entropy_below && varentropy > rule.fork_varentropy_above) return Regime::fork;
  if (entropy > rule.lost_entropy_above && varentropy > rule.lost_varentropy_above) return Regime::lost;
  return Regime::adaptive;
}

// A temperature of 0 asks for no chance at all, so no floor lifts it.
void scale_temperature(Sampling& sampling, float factor, float floor, float ceiling) {
  if (sampling.temperature > 0) sampling.temperature = within(sampling.temperature * factor, floor, ceiling);
}

void after_pause(Sampling& sampling, const EntropySettings& rule, const AttentionSignals& attention) {
  scale_temperature(sampling, rule.pause_temperature_scale + rule.pause_temperature_by_attention * attention.entropy, 0,
                    rule.pause_temperature_ceiling);
}

void at_fork(Sampling& sampling, const EntropySettings& rule, const AttentionSignals& attention) {
  constexpr int kBeyondAnyVocabulary = 1 << 30;
  scale_temperature(sampling, rule.fork_temperature_scale + rule.fork_temperature_by_strength * attention.strength, 0,
                    rule.fork_temperature_ceiling);
  if (sampling.top_k == 0) return;
  const float factor = 1 + rule.fork_top_k_by_agreement * (1 - attention.disagreement);
  sampling.top_k =
      count_within(static_cast<float>(sampling.top_k) * factor, rule.fork_top_k_floor, kBeyondAnyVocabulary);
}

void when_lost(Sampling& sampling, const EntropySettings& rule, const AttentionSignals& attention) {
  scale_temperature(sampling, rule.lost_temperature_scale + rule.lost_temperature_by_spread * attention.spread,
                    rule.lost_temperature_floor, kHighestTemperature);
  sampling.top_p = within(sampling.top_p + rule.lost_top_p_by_attention * attention.entropy, rule.lost_top_p_floor, 1);
}

void adapt(Sampling& sampling, const EntropySettings& rule, float uncertainty, const AttentionSignals& attention) {
  const float heat = 1 + rule.adaptive_temperature_by_uncertainty * uncertainty +
                     rule.adaptive_temperature_by_attention * attention.entropy +
                     rule.adaptive_temperature_by_spread * attention.spread +
                     rule.adaptive_temperature_by_disagreement * attention.disagreement;
  scale_temperature(sampling, heat, 0, kHighestTemperature);
  sampling.top_p =
      within(sampling.top_p * (1 + rule.adaptive_top_p_by_spread * attention.spread), rule.adaptive_top_p_floor, 1);
  const float width = 1 + rule.adaptive_top_k_by_strength * attention.strength +
                      rule.adaptive_top_k_by_disagreement * attention.disagreement;
  const float top_k = sampling.top_k == 0 ? INFINITY : std::round(static_cast<float>(sampling.top_k) * width);
  sampling.top_k = count_within(top_k, 1, rule.adaptive_top_k_ceiling);
  sampling.min_p = within(sampling.min_p * (1 + rule.adaptive_min_p_by_uncertainty * uncertainty),
                          rule.adaptive_min_p_floor, rule.adaptive_min_p_ceiling);
}

}  // namespace

Decision decide(const Sampling& sampling, const Uncertainty& uncertainty, const AttentionSignals& attention) {
  const EntropySettings& rule = sampling.entropy.value();
  Decision decision{.regime = regime_of(rule, uncertainty), .sampling = sampling};
  switch (decision.regime) {
    case Regime::confident: decision.sampling.temperature = 0; break;
    case Regime::pause: after_pause(decision.sampling, rule, attention); break;
    case Regime::fork: at_fork(decision.sampling, rule, attention); break;
    case Regime::lost: when_lost(decision.sampling, rule, attention); break;
    case Regime::adaptive:
      adapt(decision.sampling, rule, uncertainty.entropy + uncertainty.varentropy, attention);
      decision.draws = rule.adaptive_draws;
      break;
  }
  return decision;
}

Token draw(const Decision& decision, std::span<float> logits, std::span<const Token> history) {
  return sample(logits, history, decision.sampling, decision.draws);
}

std::vector<Token> branch_starts(const Sampling& sampling, std::span<float> logits, std::span<const Token> history) {
  return most_probable(logits, history, sampling, sampling.entropy.value().branches);
}

}  // namespace caravan
