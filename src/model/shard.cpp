#include "model/shard.h"

#include <algorithm>

namespace caravan {
namespace {

std::unique_ptr<Buffer> buffer_of(Backend& backend, std::span<const float> values) {
  std::unique_ptr<Buffer> buffer = backend.make_buffer(values.size());
  backend.write(*buffer, values);
  return buffer;
}

// A later lane only ever holds half a batch.
size_t lane_rows(const Capacity& capacity, int lane) {
  return lane == 0 ? capacity.batch_rows : capacity.batch_rows / 2;
}

size_t logit_floats(const ModelSpec& spec, const Slice& slice, const Capacity& capacity, int lane) {
  if (slice.layers.end != std::ssize(spec.layers)) return 0;
  return std::min<size_t>(capacity.readout_rows, lane_rows(capacity, lane)) * slice.vocabulary.size();
}

size_t widest(const ModelSpec& spec, const Slice& slice, Axis axis) {
  int most = 0;
  for (int layer = slice.layers.begin; layer < slice.layers.end; ++layer) {
    most = std::max(most, cut(slice, spec, layer, axis).size());
  }
  return most;
}

}  // namespace

Shard::Shard(Backend& device, ModelSpec model, Slice part, const SliceWeights& weights, KvType kv,
             const Capacity& capacity, const std::set<std::string>& on_disk)
    : backend(device), spec(std::move(model)), slice(std::move(part)), layers(slice.layers.size()) {
  for (const TensorSpec& tensor : tensor_specs(spec)) {
    if (!holds(slice, spec, tensor)) continue;
    Weights& owner = tensor.layer < 0 ? ends : layers[tensor.layer - slice.layers.begin];
    if (!tensor.is_matrix()) {
      owner.vectors[tensor.role] = buffer_of(backend, weights.values(tensor));
      continue;
    }
    const MatrixShape shape = held_shape(slice, spec, tensor, weights.type(tensor));
    const RowReader read = weights.rows(tensor);
    owner.matrices[tensor.role] =
        on_disk.contains(tensor.name) ? backend.make_streamed_matrix(shape, read) : backend.make_matrix(shape, read);
  }

  const std::vector<int> windows = cache_windows(spec);
  for (int index = slice.layers.begin; index < slice.layers.end; ++index) {
    const LayerSpec& described = spec.layers[index];
    const Range heads = slice.part(index).heads;
    ShardLayer& layer = layers[index - slice.layers.begin];
    layer.attention = {heads.size(),     described.group(),         heads.begin % described.group(),
                       described.window, described.attention_scale, described.attention_cap};
    layer.cache_shape = {kv, kv_heads_of(described, heads).size(), described.head_size};
    layer.cache_group = static_cast<int>(std::ranges::find(windows, described.window) - windows.begin());
    layer.rope = described.rope;
    layer.cache = backend.make_cache(layer.cache_shape, capacity.pages[layer.cache_group]);
    layer.feed_forward = {layer.linear(Role::gate, Role::gate_bias), layer.linear(Role::up, Role::up_bias),
                          &layer.matrix(Role::down), described.activation};
    if (described.experts.count == 0) continue;
    layer.routing = {&layer.matrix(Role::router), described.experts.used, described.experts.normalized,
                     slice.part(index).experts.begin};
  }

  const auto make_rows = [&](size_t width) { return backend.make_buffer(width * capacity.batch_rows); };
  attended = make_rows(widest(spec, slice, Axis::queries));
  keys = make_rows(widest(spec, slice, Axis::keys));
  values = make_rows(widest(spec, slice, Axis::values));
  for (const RopeSpec& rope : spec.ropes) frequencies.push_back(caravan::frequencies(rope, capacity.context));
  for (int index = 0; index < capacity.lanes; ++index) {
    const size_t rows = lane_rows(capacity, index);
    Lane& lane = lanes.emplace_back();
    lane.hidden = backend.make_buffer(rows * spec.width);
    lane.update = backend.make_buffer(rows * spec.width);
    for (const RopeSpec& rope : spec.ropes) lane.turns.push_back(backend.make_buffer(rows * rope.size));
    lane.queries = backend.make_buffer(rows * widest(spec, slice, Axis::queries));
    lane.logits = backend.make_buffer(logit_floats(spec, slice, capacity, index));
  }
  if (reads_out()) meter.emplace(backend, spec, slice, capacity);
}

size_t Shard::buffer_bytes(const ModelSpec& spec, const Slice& slice, const Capacity& capacity) {
  size_t floats = (widest(spec, slice, Axis::queries) + 2 * widest(spec, slice, Axis::keys)) * capacity.batch_rows;
  size_t lane_width = size_t{2} * spec.width + widest(spec, slice, Axis::queries);
  for (const RopeSpec& rope : spec.ropes) lane_width += rope.size;
  for (int lane = 0; lane < capacity.lanes; ++lane) {
    floats += lane_width * lane_rows(capacity, lane) + logit_floats(spec, slice, capacity, lane);
  }
  const bool reads_out = slice.layers.end == std::ssize(spec.layers);
  return sizeof(float) * floats + (reads_out ? AttentionMeter::bytes(spec, slice, capacity) : 0);
}

size_t Shard::most_read_floats(const ModelSpec& spec, const Slice& slice, const Capacity& capacity) {
  const size_t hidden = static_cast<size_t>(capacity.batch_rows) * spec.width;
  if (slice.layers.end != std::ssize(spec.layers)) return hidden;
  return std::max(
      {hidden, logit_floats(spec, slice, capacity, 0), AttentionMeter::most_read_floats(spec, slice, capacity)});
}

}  // namespace caravan
