#pragma once

// What a config.json and a GGUF file both mean when they say nothing.

#include <algorithm>
#include <cmath>

#include "model/family.h"
#include "model/limits.h"
#include "model/spec.h"

namespace caravan {

inline constexpr double kUsualRopeBase = 10000;

inline float inverse_root(double value) { return 1 / std::sqrt(static_cast<float>(value)); }

inline LayerSpec usual_layer(const Family& family) {
  return {.head_norms = family.head_norms,
          .post_norms = family.post_norms,
          .activation = family.activation,
          .gated_heads = family.gated_heads,
          .sinks = family.sinks,
          .value_norm = family.value_norm,
          .scales_output = family.scales_output};
}

// It stands for all that use this RoPE. If none does, any layer will do.
inline const LayerSpec& layer_with_rope(const ModelSpec& spec, int rope) {
  const auto found = std::ranges::find(spec.layers, rope, &LayerSpec::rope);
  return found == spec.layers.end() ? spec.layers.back() : *found;
}

inline LayerSpec delta_rule_layer(int key_heads, int key_size, int value_heads, int value_size, int taps) {
  if (value_heads % key_heads != 0) {
    fail("The model's {} value heads cannot share {} key heads equally.", value_heads, key_heads);
  }
  return {.heads = key_heads,
          .kv_heads = key_heads,
          .head_size = key_size,
          .window = kRecurrent,
          .rope = kNoRope,
          .delta = {value_heads / key_heads, value_size, taps}};
}

// Each of the last `count` layers reads the cache of the last layer before them that has its window.
inline void share_caches(ModelSpec& spec, int64_t count) {
  const int64_t first = std::ssize(spec.layers) - count;
  if (count < 0 || first < 1) fail("{} of the model's {} layers cannot share a cache.", count, spec.layers.size());
  for (int64_t index = first; index < std::ssize(spec.layers); ++index) {
    LayerSpec& layer = spec.layers[index];
    for (int source = 0; source < first; ++source) {
      if (spec.layers[source].window == layer.window) layer.cache_source = source;
    }
    if (layer.has_cache()) fail("Layer {} of the model shares a cache, but no earlier layer is of its kind.", index);
    layer.keys_are_values = false;
  }
}

// A dense feed-forward becomes the expert that every token uses.
inline void add_experts_beside(LayerSpec& layer, int count, int used, int channels) {
  layer.experts = {.count = count, .used = used, .shared_channels = layer.channels, .normed_apart = true};
  layer.channels = channels;
}

inline float usual_embedding_scale(const Family& family, int width) {
  return family.scales_embedding ? std::sqrt(static_cast<float>(width)) : 1;
}

// In GGUF, which has no key for it in most families.
inline float usual_attention_scale(const Family& family, const ModelSpec& spec) {
  if (family.unscaled_scores) return 1;
  const LayerSpec& layer = layer_with_rope(spec, 0);
  const bool is_odd = std::ssize(spec.layers) == family.layers_of_odd_scale;
  return inverse_root(is_odd ? static_cast<double>(spec.width) / layer.heads : layer.head_size);
}

inline bool has_window(int layer, int period) { return period == 0 || (layer + 1) % period != 0; }

inline void give_window(LayerSpec& layer, const Family& family, int window) {
  layer.window = window;
  layer.rope = family.has_local_rope() ? 1 : 0;
}

// In GGUF.
inline bool usually_truncates_yarn(const Family& family) { return family.default_of("truncate").value_or(1) != 0; }

// People turn YaRN on to get a longer context, and leave the stated length as it was.
inline void extend_context(ModelSpec& spec) {
  const RopeSpec& rope = spec.ropes[0];
  if (!rope.yarn || !(rope.factor > 1)) return;
  const double reach = std::min<double>(kMostContext, rope.original_context * rope.factor);
  spec.trained_context = std::max(spec.trained_context, static_cast<int>(reach));
}

}  // namespace caravan
