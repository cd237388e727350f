#pragma once

#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/token.h"

namespace caravan {

// Users give these by name. Thresholds are in bits; `X_by_Y` is what one unit of the signal Y adds in the formula of X.
struct EntropySettings {
  float confident_entropy_below = 0.1F;
  float confident_varentropy_below = 0.1F;

  float pause_entropy_above = 3;
  float pause_varentropy_below = 0.1F;
  float pause_temperature_scale = 1.3F;
  float pause_temperature_by_attention = 0.2F;
  float pause_temperature_ceiling = 1.5F;
  std::string pause_text = " ...";
  std::vector<Token> pause;  // that text, for the model at hand; with none, a pause is never inserted

  float fork_entropy_below = 5;
  float fork_varentropy_above = 5;
  float fork_temperature_scale = 1.2F;
  float fork_temperature_by_strength = 0.3F;
  float fork_temperature_ceiling = 1.5F;
  float fork_top_k_by_agreement = 0.5F;
  int fork_top_k_floor = 5;
  int branches = 1;      // with more, a fork runs that many tokens forward and keeps the best
  int branch_steps = 4;  // tokens in a branch, with its first

  float lost_entropy_above = 5;
  float lost_varentropy_above = 5;
  float lost_temperature_scale = 2;
  float lost_temperature_by_spread = 0.5F;
  float lost_temperature_floor = 2;
  float lost_top_p_by_attention = -0.2F;
  float lost_top_p_floor = 0.5F;

  float adaptive_temperature_by_uncertainty = 0.3F;
  float adaptive_temperature_by_attention = 0.2F;
  float adaptive_temperature_by_spread = 0.2F;
  float adaptive_temperature_by_disagreement = -0.2F;
  float adaptive_top_p_by_spread = 0.1F;
  float adaptive_top_p_floor = 0.1F;
  float adaptive_top_k_by_strength = 0.3F;
  float adaptive_top_k_by_disagreement = -0.2F;
  int adaptive_top_k_ceiling = 100;
  float adaptive_min_p_by_uncertainty = -0.5F;
  float adaptive_min_p_floor = 0.01F;
  float adaptive_min_p_ceiling = 0.5F;
  int adaptive_draws = 5;
};

struct EntropySetting {
  std::string_view name;
  std::variant<float EntropySettings::*, int EntropySettings::*, std::string EntropySettings::*> member;
  int low = 0;   // of a number
  int high = 0;  // of a number, or of a text's bytes
};

std::span<const EntropySetting> entropy_setting_table();
// Throws, listing the names nearest to it, if there is none.
const EntropySetting& find_entropy_setting(std::string_view name);

// Throws, naming the setting, if one is out of range.
void validate(const EntropySettings& settings);

}  // namespace caravan
