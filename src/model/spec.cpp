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

void check_count(std::string_view name, int value, int most) {
  if (value != 0) checked_size(name, value, most);
}

// The readers of files make none of these mistakes, but a worker takes its spec from a message.
void check_sizes(const ModelSpec& spec) {
  checked_size("width", spec.width, kMostWidth);
  checked_size("vocabulary", spec.vocabulary, kMostVocabulary);
  checked_size("trained context", spec.trained_context, kMostContext);
  checked_size("number of layers", std::ssize(spec.layers), kMostLayers);
  check_count("size of layers' inputs", spec.layer_input_size, kMostHeadSize);
  check_count("number of token types", spec.token_types, kMostTokenTypes);
  for (const RopeSpec& rope : spec.ropes) checked_size("RoPE size", rope.size, kMostHeadSize);
  for (const LayerSpec& layer : spec.layers) {
    checked_size("number of heads", layer.heads, kMostHeads);
    checked_size("number of key-value heads", layer.kv_heads, kMostHeads);
    checked_size("head size", layer.head_size, kMostHeadSize);
    checked_size("feed-forward size", layer.channels, kMostWidth);
    if (!layer.is_recurrent()) check_count("window", layer.window, kMostContext);
    if (layer.rope != kNoRope) checked_size("number of a RoPE", layer.rope + int64_t{1}, std::ssize(spec.ropes));
    check_count("number of experts", layer.experts.count, kMostExperts);
    check_count("size of the shared expert", layer.experts.shared_channels, kMostWidth);
    if (layer.experts.count > 0) checked_size("number of experts used", layer.experts.used, kMostExperts);
  }
}

bool features_agree(const ModelSpec& spec, const LayerSpec& layer) {
  const ExpertSpec& experts = layer.experts;
  const bool has_delta = layer.delta.group != 0 || layer.delta.value_size != 0 || layer.delta.taps != 0;
  if (has_delta != layer.is_recurrent()) return false;
  if (layer.is_recurrent() && (!layer.has_cache() || layer.kv_heads != layer.heads)) return false;
  if (experts.normed_apart && experts.shared_channels == 0) return false;
  if (experts.shared_channels > 0 && experts.count == 0) return false;
  return !spec.is_encoder || (layer.window == 0 && experts.count == 0 && spec.layer_input_size == 0);
}

void check_mixer(const ModelSpec& spec, int index) {
  const LayerSpec& layer = spec.layers[index];
  if (!features_agree(spec, layer)) fail("Layer {} of the model has features that contradict each other.", index);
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
  check_sizes(spec);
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
