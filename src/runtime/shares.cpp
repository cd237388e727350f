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
  // These two matrices are cut through their columns.
  for (const TensorSpec& tensor : tensor_specs(spec)) {
    if (tensor.role != Role::attention_output && tensor.role != Role::down) continue;
    const LayerSpec& layer = spec.layers[tensor.layer];
    const int block = type_info(tensors.at(tensor.name).type).block_values;
    const int unit = std::max(block, kLeastUnit);
    const auto part = [&](Range LayerSlice::*range) {
      return [&, range](Slice& slice) -> Range& { return slice.parts[tensor.layer].*range; };
    };
    if (tensor.role == Role::attention_output) {
      cut_all(layer.heads, block / std::gcd(block, layer.head_size), part(&LayerSlice::heads));
    } else if (layer.experts.count > 0 && layer.channels / unit < 2 * std::ssize(weights)) {
      // Whole experts load the ranks unevenly from token to token, but so few blocks would do so always.
      cut_all(layer.experts.count, 1, part(&LayerSlice::experts));
    } else {
      cut_all(layer.channels, unit, part(&LayerSlice::channels));
    }
  }
  return slices;
}

std::vector<Slice> pipeline_slices(const ModelSpec& spec, std::span<const double> weights, double readout_layers) {
  const Slice whole = Slice::whole(spec);
  std::vector<double> loads(weights.size(), 1);
  loads.back() += readout_layers;
  std::vector<Slice> slices;
  int begin = 0;
  for (const int more : apportion(whole.layers.size() - static_cast<int>(weights.size()), weights, loads)) {
    const int end = begin + 1 + more;
    slices.push_back({{begin, end}, {whole.parts.begin() + begin, whole.parts.begin() + end}, whole.vocabulary});
    begin = end;
  }
  return slices;
}

}  // namespace caravan
