#include "model/shard.h"

#include <algorithm>
#include <cmath>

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
  if (slice.layers.end != std::ssize(spec.layers) || spec.is_encoder) return 0;
  return std::min<size_t>(capacity.readout_rows, lane_rows(capacity, lane)) * slice.vocabulary.size();
}

// How many floats a row has in each working buffer.
struct Widths {
  Widths(const ModelSpec& spec, const Slice& slice)
      : embedded(spec.layer_input_size > 0 ? spec.width : 0),
        layer_inputs(spec.layer_input_size * slice.layers.size()),
        gates(layer_inputs) {
    for (int index = slice.layers.begin; index < slice.layers.end; ++index) {
      const LayerSpec& layer = spec.layers[index];
      const auto held = [&](Axis attention, Axis recurrent) {
        return cut(slice, spec, index, layer.is_recurrent() ? recurrent : attention).size();
      };
      queries = std::max(queries, held(Axis::queries, Axis::delta_inputs));
      keys = std::max(keys, held(Axis::keys, Axis::delta_heads));
      attended = std::max(attended, held(Axis::queries, Axis::delta_values));
      if (layer.is_recurrent() || layer.gated_heads) gates = std::max(gates, held(Axis::queries, Axis::delta_values));
      if (layer.experts.shared_channels == 0) continue;
      mixture = spec.width;
      gates = std::max(gates, 1);
    }
  }

  int embedded;
  int layer_inputs;
  int gates;
  int mixture = 0;
  int queries = 0;
  int keys = 0;
  int attended = 0;
};

// From [input][tap] to [tap][input].
std::vector<float> transposed(const std::vector<float>& values, size_t taps) {
  std::vector<float> result(values.size());
  for (size_t index = 0; index < values.size(); ++index)
    result[index % taps * (values.size() / taps) + index / taps] = values[index];
  return result;
}

void set_feed_forward(ShardLayer& layer, const LayerSlice& part, int width) {
  using enum Role;
  const ExpertSpec& experts = layer.spec.experts;
  layer.feed_forward = {layer.linear(gate, gate_bias), layer.linear(up, up_bias), &layer.matrix(down),
                        layer.spec.activation};
  if (experts.count == 0) return;
  // Of the ranks that share an expert's channels, one adds its bias.
  if (part.channels.contains(0)) layer.feed_forward.down_bias = layer.vector(down_bias);
  layer.routing = {.router = &layer.matrix(router),
                   .used = experts.used,
                   .normalized = experts.normalized,
                   .first_expert = part.experts.begin,
                   .norm = layer.vector(router_norm),
                   .bias = layer.vector(router_bias),
                   .factor = experts.normed_apart ? 1 / std::sqrt(static_cast<float>(width)) : 1,
                   .scales = layer.vector(expert_scales)};
  if (experts.shared_channels == 0) return;
  layer.shared_expert = {
      {&layer.matrix(shared_gate)}, {&layer.matrix(shared_up)}, &layer.matrix(shared_down), layer.spec.activation};
}

}  // namespace

Shard::Shard(Backend& device, ModelSpec model, Slice part, const SliceWeights& weights, KvType kv,
             const Capacity& capacity, const std::set<std::string>& on_disk)
    : backend(device), spec(std::move(model)), slice(std::move(part)), layers(slice.layers.size()) {
  for (const TensorSpec& tensor : tensor_specs(spec)) {
    if (!holds(slice, spec, tensor)) continue;
    Weights& owner = tensor.layer < 0 ? ends : layers[tensor.layer - slice.layers.begin];
    if (tensor.is_matrix()) {
      const MatrixShape shape = held_shape(slice, spec, tensor, weights.type(tensor));
      const RowReader read = weights.rows(tensor);
      owner.matrices[tensor.role] =
          on_disk.contains(tensor.name) ? backend.make_streamed_matrix(shape, read) : backend.make_matrix(shape, read);
      continue;
    }
    std::vector<float> floats = weights.values(tensor);
    if (tensor.role == Role::delta_taps) floats = transposed(floats, spec.layers[tensor.layer].delta.taps);
    if (tensor.role == Role::output_scale) static_cast<ShardLayer&>(owner).output_scale = floats.at(0);
    owner.vectors[tensor.role] = buffer_of(backend, floats);
  }

  const std::vector<int> windows = cache_windows(spec);
  for (int index = slice.layers.begin; index < slice.layers.end; ++index) {
    const LayerSpec& described = spec.layers[index];
    const Range heads = slice.part(index).heads;
    ShardLayer& layer = layers[index - slice.layers.begin];
    layer.index = index;
    layer.spec = described;
    layer.attention = {heads.size(),     described.group(),         heads.begin % described.group(),
                       described.window, described.attention_scale, described.attention_cap,
                       spec.is_encoder,  layer.vector(Role::sinks)};
    layer.cache_shape = cache_shape_of(slice, spec, index, kv);
    layer.cache_group = static_cast<int>(std::ranges::find(windows, described.window) - windows.begin());
    layer.cache = described.has_cache() ? backend.make_cache(layer.cache_shape, capacity.pages[layer.cache_group])
                                        : layers.at(described.cache_source - slice.layers.begin).cache;
    set_feed_forward(layer, slice.part(index), spec.width);
  }

  const Widths widths(spec, slice);
  const auto make_rows = [&](size_t width) { return backend.make_buffer(width * capacity.batch_rows); };
  attended = make_rows(widths.attended);
  keys = make_rows(widths.keys);
  values = make_rows(widths.keys);
  gates = make_rows(widths.gates);
  for (const RopeSpec& rope : spec.ropes) frequencies.push_back(caravan::frequencies(rope, capacity.context));
  for (int index = 0; index < capacity.lanes; ++index) {
    const size_t rows = lane_rows(capacity, index);
    Lane& lane = lanes.emplace_back();
    lane.hidden = backend.make_buffer(rows * spec.width);
    lane.update = backend.make_buffer(rows * spec.width);
    lane.mixture = backend.make_buffer(rows * widths.mixture);
    lane.embedded = backend.make_buffer(rows * widths.embedded);
    lane.layer_inputs = backend.make_buffer(rows * widths.layer_inputs);
    for (const RopeSpec& rope : spec.ropes) lane.turns.push_back(backend.make_buffer(rows * rope.size));
    lane.queries = backend.make_buffer(rows * widths.queries);
    lane.logits = backend.make_buffer(logit_floats(spec, slice, capacity, index));
  }
  if (reads_out()) meter.emplace(backend, spec, slice, capacity);
}

std::vector<float> Shard::hand_over(size_t rows) const {
  std::vector<float> handed;
  for (Buffer* buffer : {lanes[0].hidden.get(), lanes[0].embedded.get()}) {
    if (handed.size() == rows * handed_floats(spec)) break;
    const std::span<const float> part = backend.read(*buffer, rows * spec.width);
    handed.insert(handed.end(), part.begin(), part.end());
  }
  return handed;
}

void Shard::take_over(std::span<const float> handed) {
  const size_t floats = handed.size() / handed_floats(spec) * spec.width;
  backend.write(*lanes[0].hidden, handed.first(floats));
  backend.write(*lanes[0].embedded, handed.subspan(floats));
}

int Shard::widest_rows(const ModelSpec& spec, const Slice& slice) {
  const Widths widths(spec, slice);
  return std::max({spec.width, widths.queries, widths.gates});
}

size_t Shard::buffer_bytes(const ModelSpec& spec, const Slice& slice, const Capacity& capacity) {
  const Widths widths(spec, slice);
  size_t floats = static_cast<size_t>(widths.attended + 2 * widths.keys + widths.gates) * capacity.batch_rows;
  size_t lane_width = 2 * spec.width + widths.mixture + widths.embedded + widths.layer_inputs + widths.queries;
  for (const RopeSpec& rope : spec.ropes) lane_width += rope.size;
  for (int lane = 0; lane < capacity.lanes; ++lane) {
    floats += lane_width * lane_rows(capacity, lane) + logit_floats(spec, slice, capacity, lane);
  }
  const bool reads_out = slice.layers.end == std::ssize(spec.layers);
  return sizeof(float) * floats + (reads_out ? AttentionMeter::bytes(spec, slice, capacity) : 0);
}

size_t Shard::most_read_floats(const ModelSpec& spec, const Slice& slice, const Capacity& capacity) {
  const size_t hidden =
      static_cast<size_t>(capacity.batch_rows) * std::max(spec.width, Widths(spec, slice).layer_inputs);
  if (slice.layers.end != std::ssize(spec.layers)) return hidden;
  return std::max(
      {hidden, logit_floats(spec, slice, capacity, 0), AttentionMeter::most_read_floats(spec, slice, capacity)});
}

}  // namespace caravan
