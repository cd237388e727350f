#include "model/spec.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace caravan {

void validate(const ModelSpec& spec) {
  if (!std::isfinite(spec.norm_epsilon) || spec.norm_epsilon < 0) {
    fail("The model's norm epsilon is {}, which cannot be right.", spec.norm_epsilon);
  }
  for (const LayerSpec& layer : spec.layers) {
    if (layer.heads % layer.kv_heads != 0) {
      fail("The model's {} attention heads cannot share {} key-value heads equally.", layer.heads, layer.kv_heads);
    }
    if (layer.head_size < 2 || layer.head_size % 2 != 0) {
      fail("The model's head size is {}, but RoPE turns pairs and needs an even one.", layer.head_size);
    }
  }
  for (const RopeSpec& rope : spec.ropes) {
    if (!std::ranges::all_of(rope.frequencies, [](float value) { return std::isfinite(value) && value >= 0; })) {
      fail("The model's RoPE base or scaling gives frequencies that are negative or not finite.");
    }
  }
}

std::vector<int> cache_windows(const ModelSpec& spec) {
  std::vector<int> windows;
  for (const LayerSpec& layer : spec.layers) {
    if (std::ranges::find(windows, layer.window) == windows.end()) windows.push_back(layer.window);
  }
  return windows;
}

}  // namespace caravan
