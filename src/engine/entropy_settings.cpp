#include "engine/entropy_settings.h"

#include <algorithm>
#include <type_traits>

#include "base/encoding.h"
#include "base/error.h"

namespace caravan {
namespace {

constexpr EntropySetting kTable[] = {
    {"confident_entropy_below", &EntropySettings::confident_entropy_below, 0, 1000},
    {"confident_varentropy_below", &EntropySettings::confident_varentropy_below, 0, 1000},
    {"pause_entropy_above", &EntropySettings::pause_entropy_above, 0, 1000},
    {"pause_varentropy_below", &EntropySettings::pause_varentropy_below, 0, 1000},
    {"pause_temperature_scale", &EntropySettings::pause_temperature_scale, 0, 1000},
    {"pause_temperature_by_attention", &EntropySettings::pause_temperature_by_attention, -100, 100},
    {"pause_temperature_ceiling", &EntropySettings::pause_temperature_ceiling, 0, 1000},
    {"pause_text", &EntropySettings::pause_text, 0, 64},
    {"fork_entropy_below", &EntropySettings::fork_entropy_below, 0, 1000},
    {"fork_varentropy_above", &EntropySettings::fork_varentropy_above, 0, 1000},
    {"fork_temperature_scale", &EntropySettings::fork_temperature_scale, 0, 1000},
    {"fork_temperature_by_strength", &EntropySettings::fork_temperature_by_strength, -100, 100},
    {"fork_temperature_ceiling", &EntropySettings::fork_temperature_ceiling, 0, 1000},
    {"fork_top_k_by_agreement", &EntropySettings::fork_top_k_by_agreement, -100, 100},
    {"fork_top_k_floor", &EntropySettings::fork_top_k_floor, 1, 1'000'000},
    {"branches", &EntropySettings::branches, 1, 8},
    {"branch_steps", &EntropySettings::branch_steps, 1, 32},
    {"lost_entropy_above", &EntropySettings::lost_entropy_above, 0, 1000},
    {"lost_varentropy_above", &EntropySettings::lost_varentropy_above, 0, 1000},
    {"lost_temperature_scale", &EntropySettings::lost_temperature_scale, 0, 1000},
    {"lost_temperature_by_spread", &EntropySettings::lost_temperature_by_spread, -100, 100},
    {"lost_temperature_floor", &EntropySettings::lost_temperature_floor, 0, 1000},
    {"lost_top_p_by_attention", &EntropySettings::lost_top_p_by_attention, -100, 100},
    {"lost_top_p_floor", &EntropySettings::lost_top_p_floor, 0, 1},
    {"adaptive_temperature_by_uncertainty", &EntropySettings::adaptive_temperature_by_uncertainty, -100, 100},
    {"adaptive_temperature_by_attention", &EntropySettings::adaptive_temperature_by_attention, -100, 100},
    {"adaptive_temperature_by_spread", &EntropySettings::adaptive_temperature_by_spread, -100, 100},
    {"adaptive_temperature_by_disagreement", &EntropySettings::adaptive_temperature_by_disagreement, -100, 100},
    {"adaptive_top_p_by_spread", &EntropySettings::adaptive_top_p_by_spread, -100, 100},
    {"adaptive_top_p_floor", &EntropySettings::adaptive_top_p_floor, 0, 1},
    {"adaptive_top_k_by_strength", &EntropySettings::adaptive_top_k_by_strength, -100, 100},
    {"adaptive_top_k_by_disagreement", &EntropySettings::adaptive_top_k_by_disagreement, -100, 100},
    {"adaptive_top_k_ceiling", &EntropySettings::adaptive_top_k_ceiling, 1, 1'000'000},
    {"adaptive_min_p_by_uncertainty", &EntropySettings::adaptive_min_p_by_uncertainty, -100, 100},
    {"adaptive_min_p_floor", &EntropySettings::adaptive_min_p_floor, 0, 1},
    {"adaptive_min_p_ceiling", &EntropySettings::adaptive_min_p_ceiling, 0, 1},
    {"adaptive_draws", &EntropySettings::adaptive_draws, 1, 64},
};

size_t shared_prefix(std::string_view a, std::string_view b) { return std::ranges::mismatch(a, b).in1 - a.begin(); }

template <class Number>
void check(const EntropySetting& setting, Number value) {
  if (!(value >= static_cast<Number>(setting.low) && value <= static_cast<Number>(setting.high)))
    fail("{} must be from {} to {}, not {}", setting.name, setting.low, setting.high, value);
}

void check(const EntropySetting& setting, const std::string& text) {
  if (std::ssize(text) > setting.high)
    fail("{} has {} bytes; the limit is {}", setting.name, text.size(), setting.high);
}

}  // namespace

std::span<const EntropySetting> entropy_setting_table() { return kTable; }

const EntropySetting& find_entropy_setting(std::string_view name) {
  size_t longest = 0;
  for (const EntropySetting& setting : kTable) {
    if (setting.name == name) return setting;
    longest = std::max(longest, shared_prefix(setting.name, name));
  }
  std::string nearest;
  for (const EntropySetting& setting : kTable) {
    if (shared_prefix(setting.name, name) < longest) continue;
    nearest += fmt::format("{}{}", nearest.empty() ? "" : ", ", setting.name);
  }
  fail("the entropy sampler has no setting '{}'; try {}", printable(name), nearest);
}

void validate(const EntropySettings& settings) {
  for (const EntropySetting& setting : kTable)
    std::visit([&](auto member) { check(setting, settings.*member); }, setting.member);
  if (settings.adaptive_min_p_floor > settings.adaptive_min_p_ceiling) {
    fail("adaptive_min_p_floor ({}) must not be above adaptive_min_p_ceiling ({})", settings.adaptive_min_p_floor,
         settings.adaptive_min_p_ceiling);
  }
}

}  // namespace caravan
