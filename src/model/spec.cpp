#include "model/spec.h"

#include <algorithm>
#include <cmath>

#include "model/limits.h"

namespace caravan {

namespace {

void check_number(std::string_view name, float value, bool may_be_zero) {
  if (!std::isfinite(value) || value < 0 || (value == 0 && !may_be_zero)) {
    fail("The model's {} is {}, which cannot be right.", name, value);
  }
}

void check_rope(const RopeSpec& rope, int head_size) {
  if (rope.size < 2 || rope.size % 2 != 0 || rope.size > head_size) {
    fail("The model's RoPE covers {} of a head's {} values, but it turns whole pairs.", rope.size, head_size);
  }
  const size_t pairs = rope.size / 2;
  const bool has_long = !rope.long_divisors.empty();
  if ((has_long && rope.long_divisors.size() != pairs) ||
      ((has_long || !rope.divisors.empty()) && rope.divisors.size() != pairs)) {
    fail("The model's lists of RoPE factors must hold {} values each, one for each pair in a head.", pairs);
  }
  check_number("RoPE base", static_cast<float>(rope.base), false);
  check_number("RoPE factor", static_cast<float>(rope.factor), false);
  check_number("RoPE attention factor", rope.magnitude, false);
  for (const int context : {0, kMostContext}) {
    if (!std::ranges::all_of(frequencies(rope, context), [](float each) { return std::isfinite(each) && each >= 0; })) {
      fail("The model's RoPE base or scaling gives frequencies that are negative or not finite.");
    }
  }
}

}  // namespace

void validate(const ModelSpec& spec) {
  check_number("norm epsilon", spec.norm_epsilon, true);
  check_number("embedding multiplier", spec.embedding_scale, false);
  check_number("residual multiplier", spec.residual_scale, false);
  check_number("logit scaling", spec.logit_divisor, false);
  check_number("cap on logits", spec.logit_cap, true);
  for (const LayerSpec& layer : spec.layers) {
    if (layer.heads % layer.kv_heads != 0) {
      fail("The model's {} attention heads cannot share {} key-value heads equally.", layer.heads, layer.kv_heads);
    }
    if (layer.experts.used > layer.experts.count) {
      fail("The model uses {} experts for each token, but has only {}.", layer.experts.used, layer.experts.count);
    }
    check_number("attention scale", layer.attention_scale, false);
    check_number("cap on attention scores", layer.attention_cap, true);
    check_rope(spec.ropes[layer.rope], layer.head_size);
  }
}

int usual_context(const ModelSpec& spec) {
  const RopeSpec& rope = spec.ropes[0];
  return rope.long_divisors.empty() ? spec.trained_context : std::min(spec.trained_context, rope.original_context);
}

std::vector<int> cache_windows(const ModelSpec& spec) {
  std::vector<int> windows;
  for (const LayerSpec& layer : spec.layers) {
    if (std::ranges::find(windows, layer.window) == windows.end()) windows.push_back(layer.window);
  }
  return windows;
}

}  // namespace caravan
