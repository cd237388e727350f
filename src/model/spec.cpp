#include "model/spec.h"

#include <algorithm>
#include <cmath>
#include <tuple>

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

void check_mixer(const ModelSpec& spec, int index) {
  const LayerSpec& layer = spec.layers[index];
  if (layer.is_recurrent()) {
    checked_size("value heads for each key head", layer.delta.group, kMostDeltaGroup);
    checked_size("size of value heads", layer.delta.value_size, kMostHeadSize);
    checked_size("length of convolutions", layer.delta.taps, kChunkTokens);
    if (std::none_of(spec.layers.begin() + index + 1, spec.layers.end(),
                     [](const LayerSpec& later) { return later.has_cache(); })) {
      fail("The model ends with a recurrent layer, and Caravan needs attention there.");
    }
    return;
  }
  check_number("attention scale", layer.attention_scale, false);
  check_number("cap on attention scores", layer.attention_cap, true);
  if (layer.rope != kNoRope) check_rope(spec.ropes[layer.rope], layer.head_size);
  if (layer.has_cache()) return;
  const auto form = [](const LayerSpec& one) { return std::tuple(one.heads, one.kv_heads, one.head_size, one.window); };
  if (layer.cache_source >= index || !spec.layers[layer.cache_source].has_cache() ||
      form(spec.layers[layer.cache_source]) != form(layer)) {
    fail("Layer {} of the model shares the keys and values of a layer that has none of its kind.", index);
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
  }
  for (int index = 0; index < std::ssize(spec.layers); ++index) check_mixer(spec, index);
}

int usual_context(const ModelSpec& spec) {
  if (spec.ropes.empty()) return spec.trained_context;
  const RopeSpec& rope = spec.ropes[0];
  return rope.long_divisors.empty() ? spec.trained_context : std::min(spec.trained_context, rope.original_context);
}

int last_stage_start(const ModelSpec& spec) {
  int start = static_cast<int>(spec.layers.size()) - 1;
  for (const LayerSpec& layer : spec.layers) {
    if (!layer.has_cache()) start = std::min(start, layer.cache_source);
  }
  return start;
}

std::vector<int> cache_windows(const ModelSpec& spec) {
  std::vector<int> windows;
  for (const LayerSpec& layer : spec.layers) {
    if (std::ranges::find(windows, layer.window) == windows.end()) windows.push_back(layer.window);
  }
  return windows;
}

}  // namespace caravan
