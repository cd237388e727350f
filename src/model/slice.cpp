#include "model/slice.h"

namespace caravan {

Slice Slice::whole(const ModelSpec& spec) {
  Slice slice{{0, static_cast<int>(spec.layers.size())}, {}, {0, spec.vocabulary}};
  for (const LayerSpec& layer : spec.layers)
    slice.parts.push_back({{0, layer.heads}, {0, layer.channels}, {0, layer.experts.count}});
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
  if (tensor.role != Role::embedding || slice.last_embeds) return reads_out;
  return slice.layers.begin == 0 || (reads_out && spec.tied_output);
}

Range cut(const Slice& slice, const ModelSpec& spec, int layer, Axis axis) {
  const auto values_of = [&](Range heads) {
    return Range{heads.begin * spec.layers[layer].head_size, heads.end * spec.layers[layer].head_size};
  };
  switch (axis) {
    case Axis::none:
    case Axis::width:
    case Axis::head:
    case Axis::experts: return {0, static_cast<int>(length_of(spec, layer, axis))};
    case Axis::vocabulary: return slice.vocabulary;
    case Axis::queries: return values_of(slice.part(layer).heads);
    case Axis::keys:
    case Axis::values: return values_of(kv_heads_of(spec.layers[layer], slice.part(layer).heads));
    case Axis::channels: return slice.part(layer).channels;
  }
  return {};
}

MatrixShape held_shape(const Slice& slice, const ModelSpec& spec, const TensorSpec& tensor, WeightType type) {
  return {type, cut(slice, spec, tensor.layer, tensor.rows).size(),
          cut(slice, spec, tensor.layer, tensor.columns).size(),
          tensor.experts > 0 ? slice.part(tensor.layer).experts.size() : 1};
}

}  // namespace caravan
