#include "model/shard.h"

#include <algorithm>

#include "base/error.h"
#include "model/sources.h"

namespace caravan {
namespace {

// Reads the slice's part of a matrix.
RowReader reader_of(const TensorSource& source, const ModelSpec& spec, const Slice& slice, const TensorSpec& tensor) {
  const TensorInfo& info = source.tensors().at(tensor.name);
  const Range columns = cut(slice, spec, tensor.layer, tensor.columns);
  const int block = type_info(info.type).block_values;
  if (columns.begin % block != 0 || columns.end % block != 0) {
    fail("Columns {} to {} of {} cut through its {} blocks of {} values.", columns.begin, columns.end, tensor.name,
         type_info(info.type).name, block);
  }
  const int64_t member_rows = length_of(spec, tensor.layer, tensor.rows);
  const int first_member = tensor.experts > 0 ? slice.part(tensor.layer).experts.begin : 0;
  const int64_t start =
      first_member * member_rows + tensor.outputs_before + cut(slice, spec, tensor.layer, tensor.rows).begin;
  const size_t whole = row_bytes(info.type, info.columns());
  const size_t skipped = row_bytes(info.type, columns.begin);
  const size_t kept = row_bytes(info.type, columns.size());
  return [=, &source, name = tensor.name](int member, int first_row, std::span<std::byte> out) {
    const int64_t first = start + member * member_rows + first_row;
    if (kept == whole) return source.read_rows(name, first, out);
    std::vector<std::byte> uncut(out.size() / kept * whole);
    source.read_rows(name, first, uncut);
    for (size_t row = 0; row * kept < out.size(); ++row) {
      std::copy_n(&uncut[row * whole + skipped], kept, &out[row * kept]);
    }
  };
}

std::unique_ptr<Buffer> load_vector(Backend& backend, const TensorSource& source, const TensorSpec& tensor,
                                    Range part) {
  const std::vector<float> values = read_floats(source, tensor.name);
  std::unique_ptr<Buffer> buffer = backend.make_buffer(part.size());
  backend.write(*buffer, std::span(values).subspan(tensor.outputs_before + part.begin, part.size()));
  return buffer;
}

size_t widest(const ModelSpec& spec, const Slice& slice, Axis axis) {
  int most = 0;
  for (int layer = slice.layers.begin; layer < slice.layers.end; ++layer) {
    most = std::max(most, cut(slice, spec, layer, axis).size());
  }
  return most;
}

}  // namespace

Shard::Shard(Backend& device, ModelSpec model, Slice part, const TensorSource& source, KvType kv,
             const Capacity& capacity, const std::set<std::string>& on_disk)
    : backend(device), spec(std::move(model)), slice(std::move(part)), layers(slice.layers.size()) {
  for (const TensorSpec& tensor : tensor_specs(spec)) {
    if (!holds(slice, spec, tensor)) continue;
    Weights& owner = tensor.layer < 0 ? ends : layers[tensor.layer - slice.layers.begin];
    if (!tensor.is_matrix()) {
      owner.vectors[tensor.role] = load_vector(backend, source, tensor, cut(slice, spec, tensor.layer, tensor.columns));
      continue;
    }
    const MatrixShape shape = held_shape(slice, spec, tensor, source.tensors().at(tensor.name).type);
    const RowReader read = reader_of(source, spec, slice, tensor);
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
  hidden = make_rows(spec.width);
  update = make_rows(spec.width);
  queries = make_rows(widest(spec, slice, Axis::queries));
  attended = make_rows(widest(spec, slice, Axis::queries));
  keys = make_rows(widest(spec, slice, Axis::keys));
  values = make_rows(widest(spec, slice, Axis::values));
  for (const RopeSpec& rope : spec.ropes) ropes.push_back({frequencies(rope, capacity.context), make_rows(rope.size)});
  logits = backend.make_buffer(reads_out() ? static_cast<size_t>(capacity.readout_rows) * slice.vocabulary.size() : 0);
}

size_t Shard::buffer_bytes(const ModelSpec& spec, const Slice& slice, const Capacity& capacity) {
  size_t width = 2 * (spec.width + widest(spec, slice, Axis::queries) + widest(spec, slice, Axis::keys));
  for (const RopeSpec& rope : spec.ropes) width += rope.size;
  return sizeof(float) *
         (width * capacity.batch_rows + static_cast<size_t>(capacity.readout_rows) * slice.vocabulary.size());
}

}  // namespace caravan
