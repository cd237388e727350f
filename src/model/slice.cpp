#include "model/slice.h"

namespace caravan {

void Cut::add(Range range) {
  if (range.size() == 0) return;
  if (!ranges.empty() && ranges.back().end == range.begin) {
    ranges.back().end = range.end;
  } else {
    ranges.push_back(range);
  }
}

int Cut::size() const {
  int total = 0;
  for (const Range& range : ranges) total += range.size();
  return total;
}

Slice Slice::whole(const ModelSpec& spec) {
  Slice slice{{0, static_cast<int>(spec.layers.size())}, {}, {0, spec.vocabulary}};
  for (const LayerSpec& layer : spec.layers)
    slice.parts.push_back(
        {{0, layer.heads}, {0, layer.channels}, {0, layer.experts.count}, {0, layer.experts.shared_channels}});
  return slice;
}

Slice Slice::local_stage(const ModelSpec& spec, Range layers) {
  Slice all = whole(spec);
  if (layers.size() == all.layers.size()) return all;
  return {layers, {all.parts.begin() + layers.begin, all.parts.begin() + layers.end}, all.vocabulary, true};
}

Range kv_heads_of(const LayerSpec& layer, Range heads) {
  if (heads.size() == 0) return {};
  return {heads.begin / layer.group(), (heads.end - 1) / layer.group() + 1};
}

bool holds(const Slice& slice, const ModelSpec& spec, const TensorSpec& tensor) {
  if (tensor.layer >= 0) return slice.layers.contains(tensor.layer);
  const bool reads_out = slice.layers.end == static_cast<int>(spec.layers.size());
  const bool embeds = slice.last_embeds ? reads_out : slice.layers.begin == 0;
  if (tensor.role == Role::embedding) return embeds || (reads_out && !is_looked_up(spec, tensor));
  if (tensor.role < Role::layer_embedding) return embeds;
  return tensor.role < Role::output_norm || reads_out;
}

Cut cut(const Slice& slice, const ModelSpec& spec, int layer, Axis axis) {
  Cut held;
  const auto add = [&](Range units, int size, int start = 0) {
    held.add({start + units.begin * size, start + units.end * size});
  };
  const auto own = [&]() -> const LayerSpec& { return spec.layers[layer]; };
  // A key head's value heads lie one in each round of the key heads.
  const auto add_value_heads = [&](int size, int start = 0) {
    for (int round = 0; round < own().delta.group; ++round)
      add(slice.part(layer).heads, size, start + round * own().heads * size);
  };
  switch (axis) {
    case Axis::vocabulary: held.add(slice.vocabulary); break;
    case Axis::layer_inputs: add(slice.layers, spec.layer_input_size); break;
    case Axis::heads: held.add(slice.part(layer).heads); break;
    case Axis::queries: add(slice.part(layer).heads, own().head_size); break;
    case Axis::keys:
    case Axis::values: add(kv_heads_of(own(), slice.part(layer).heads), own().head_size); break;
    case Axis::delta_inputs:
      add(slice.part(layer).heads, own().head_size);
      add(slice.part(layer).heads, own().head_size, own().heads * own().head_size);
      add_value_heads(own().delta.value_size, 2 * own().heads * own().head_size);
      break;
    case Axis::delta_heads: add_value_heads(1); break;
    case Axis::delta_values: add_value_heads(own().delta.value_size); break;
    case Axis::channels: held.add(slice.part(layer).channels); break;
    case Axis::shared_channels: held.add(slice.part(layer).shared_channels); break;
    case Axis::held_experts: held.add(slice.part(layer).experts); break;
    default: held.add({0, static_cast<int>(length_of(spec, layer, axis))});
  }
  return held;
}

size_t held_floats(const Slice& slice, const ModelSpec& spec, const TensorSpec& tensor) {
  return static_cast<size_t>(cut(slice, spec, tensor.layer, tensor.rows).size()) *
         cut(slice, spec, tensor.layer, tensor.columns).size();
}

CacheShape cache_shape_of(const Slice& slice, const ModelSpec& spec, int layer, KvType kv) {
  const LayerSpec& own = spec.layers[layer];
  return {kv, kv_heads_of(own, slice.part(layer).heads).size(), own.head_size, own.delta};
}

MatrixShape held_shape(const Slice& slice, const ModelSpec& spec, const TensorSpec& tensor, WeightType type) {
  return {type, cut(slice, spec, tensor.layer, tensor.rows).size(),
          cut(slice, spec, tensor.layer, tensor.columns).size(),
          tensor.experts > 0 ? slice.part(tensor.layer).experts.size() : 1};
}

}  // namespace caravan
