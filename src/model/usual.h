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
  return {.head_norms = family.head_norms, .post_norms = family.post_norms, .activation = family.activation};
}

inline float usual_embedding_scale(const Family& family, int width) {
  return family.scales_embedding ? std::sqrt(static_cast<float>(width)) : 1;
}

// In GGUF, which has no key for it in most families.
inline float usual_attention_scale(const Family& family, const ModelSpec& spec) {
  const LayerSpec& layer = spec.layers[0];
  const bool is_odd = std::ssize(spec.layers) == family.layers_of_odd_scale;
  return inverse_root(is_odd ? static_cast<double>(spec.width) / layer.heads : layer.head_size);
}

inline bool has_window(int layer, int period) { return period == 0 || (layer + 1) % period != 0; }

// Such a layer uses the last of the model's RoPEs.
inline void give_window(ModelSpec& spec, int layer, int window) {
  spec.layers[layer].window = window;
  spec.layers[layer].rope = static_cast<int>(spec.ropes.size()) - 1;
}

// People turn YaRN on to get a longer context, and leave the stated length as it was.
inline void extend_context(ModelSpec& spec) {
  const RopeSpec& rope = spec.ropes[0];
  if (!rope.yarn || !(rope.factor > 1)) return;
  const double reach = std::min<double>(kMostContext, rope.original_context * rope.factor);
  spec.trained_context = std::max(spec.trained_context, static_cast<int>(reach));
}

}  // namespace caravan
