#include "runtime/shares.h"

#include <algorithm>
#include <numeric>

namespace caravan {
namespace {

// The CPU's panels and groups of activations; a cut inside one wastes the rest of it.
constexpr int kLeastUnit = 32;
constexpr int kMostUnits = 512;

// Hands out `units` one at a time to whoever would finish soonest, starting from `loads`.
std::vector<int> apportion(int units, std::span<const double> weights, std::vector<double> loads) {
  std::vector<int> counts(weights.size());
  for (; units > 0; --units) {
    size_t best = 0;
    for (size_t rank = 1; rank < weights.size(); ++rank) {
      if ((loads[rank] + 1) * weights[best] < (loads[best] + 1) * weights[rank]) best = rank;
    }
    ++counts[best];
    ++loads[best];
  }
  return counts;
}

std::vector<Range> ranges_of(int length, int unit, std::span<const double> weights) {
  unit *= (length / unit + kMostUnits) / kMostUnits;
  std::vector<Range> ranges;
  int begin = 0;
  for (const int count : apportion((length + unit - 1) / unit, weights, std::vector<double>(weights.size()))) {
    ranges.push_back({begin, std::min(length, begin + count * unit)});
    begin = ranges.back().end;
  }
  return ranges;
}

}  // namespace

std::vector<Slice> tensor_slices(const ModelSpec& spec, const TensorTable& tensors, std::span<const double> weights) {
  std::vector<Slice> slices(weights.size(), Slice::whole(spec));
  const auto cut_all = [&](int length, int unit, const auto& range_in) {
    const std::vector<Range> ranges = ranges_of(length, unit, weights);
    for (size_t rank = 0; rank < slices.size(); ++rank) range_in(slices[rank]) = ranges[rank];
  };
  cut_all(spec.vocabulary, kLeastUnit, [](Slice& slice) -> Range& { return slice.vocabulary; });
  // Layers that share a cache must be cut alike.
  const auto owner_of = [&](int layer) {
    return spec.layers[layer].has_cache() ? layer : spec.layers[layer].cache_source;
  };
  std::vector<int> head_units(spec.layers.size(), 1);
  // These matrices are cut through their columns.
  for (const TensorSpec& tensor : tensor_specs(spec)) {
    if (tensor.role != Role::attention_output && tensor.role != Role::down && tensor.role != Role::shared_down)
      continue;
    const LayerSpec& layer = spec.layers[tensor.layer];
    const int block = type_info(tensors.at(tensor.name).type).block_values;
    const int unit = std::max(block, kLeastUnit);
    const auto part = [&](Range LayerSlice::*range) {
      return [&, range](Slice& slice) -> Range& { return slice.parts[tensor.layer].*range; };
    };
    if (tensor.role == Role::attention_output) {
      const int heads = block / std::gcd(block, layer.is_recurrent() ? layer.delta.value_size : layer.head_size);
      // Each round of a delta rule's value heads must start on a block too.
      int& shared = head_units[owner_of(tensor.layer)];
      shared = std::lcm(shared, layer.heads % heads == 0 ? heads : layer.heads);
    } else if (tensor.role == Role::shared_down) {
      cut_all(layer.experts.shared_channels, unit, part(&LayerSlice::shared_channels));
    } else if (layer.experts.count > 0 && layer.channels / unit < 2 * std::ssize(weights)) {
      // Whole experts load the ranks unevenly from token to token, but so few blocks would do so always.
      cut_all(layer.experts.count, 1, part(&LayerSlice::experts));
    } else {
      cut_all(layer.channels, unit, part(&LayerSlice::channels));
    }
  }
  for (int layer = 0; layer < std::ssize(spec.layers); ++layer) {
    cut_all(spec.layers[layer].heads, head_units[owner_of(layer)],
            [&](Slice& slice) -> Range& { return slice.parts[layer].heads; });
  }
  return slices;
}

std::vector<Slice> pipeline_slices(const ModelSpec& spec, std::span<const double> weights, double readout_layers) {
  const Slice whole = Slice::whole(spec);
  std::vector<double> loads(weights.size(), 1);
  const int inseparable = whole.layers.size() - 1 - last_stage_start(spec);
  loads.back() += readout_layers + inseparable;
  std::vector<int> counts =
      apportion(whole.layers.size() - inseparable - static_cast<int>(weights.size()), weights, loads);
  counts.back() += inseparable;
  std::vector<Slice> slices;
  int begin = 0;
  for (const int more : counts) {
    const int end = begin + 1 + more;
    slices.push_back({{begin, end}, {whole.parts.begin() + begin, whole.parts.begin() + end}, whole.vocabulary});
    begin = end;
  }
  return slices;
}

}  // namespace caravan
