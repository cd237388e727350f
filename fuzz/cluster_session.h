#pragma once

#include "cluster/team.h"
#include "support/tiny_model.h"

// What the cluster's target and its seeds share.
namespace caravan::fuzz {

enum class Listener : uint8_t { worker, root, beacon, count };

// Two members, of which each has half of every layer, or else half of the layers.
inline Lineup halved(const ModelSpec& spec, Split split) {
  Lineup lineup{{split, {{0}, {1}}}, {Slice::whole(spec), Slice::whole(spec)}};
  lineup.capacity = {200, 70, 4, std::vector(cache_windows(spec).size(), 8), split == Split::tensor ? 2 : 1};
  const auto halve = [](Range& first, Range& second, int step) {
    first.end = second.begin = first.end / 2 / step * step;
  };
  Slice& first = lineup.slices[0];
  Slice& second = lineup.slices[1];
  if (split == Split::pipeline) {
    first.layers.end = second.layers.begin = 1;
    first.parts.resize(1);
    second.parts.erase(second.parts.begin());
    return lineup;
  }
  halve(first.vocabulary, second.vocabulary, 1);
  for (size_t layer = 0; layer < spec.layers.size(); ++layer) {
    halve(first.parts[layer].heads, second.parts[layer].heads, 1);
    halve(first.parts[layer].channels, second.parts[layer].channels, 32);
  }
  return lineup;
}

inline Batch sample_batch(const ModelSpec& spec, int rows) {
  const std::vector<PageTable> pages(cache_windows(spec).size(), {0, 1, 2, 3, 4, 5});
  return {std::vector<Token>(rows + 1, 7),
          {{rows, 16, 1, pages, 0, true}, {1, 0, 1, pages, 1}},
          {{0, 0, 7}},
          spec.is_encoder};
}

}  // namespace caravan::fuzz
