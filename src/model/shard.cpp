#include "model/shard.h"

#include <algorithm>

#include "base/error.h"
#include "model/sources.h"

namespace caravan {
namespace {

std::unique_ptr<Matrix> load_matrix(Backend& backend, const TensorSource& source, const std::string& name, Range rows,
                                    Range columns) {
  const TensorInfo& info = source.tensors().at(name);
  const int block = type_info(info.type).block_values;
  if (columns.begin % block != 0 || columns.end % block != 0) {
    fail("Columns {} to {} of {} cut through its {} blocks of {} values.", columns.begin, columns.end, name,
         type_info(info.type).name, block);
  }
  const size_t whole = row_bytes(info.type, info.columns());
  const size_t kept = row_bytes(info.type, columns.size());
  return backend.make_matrix({info.type, rows.size(), columns.size()}, [&](int first_row, std::span<std::byte> out) {
    if (kept == whole) return source.read_rows(name, rows.begin + first_row, out);
    std::vector<std::byte> uncut(out.size() / kept * whole);
    source.read_rows(name, rows.begin + first_row, uncut);
    for (size_t row = 0; row * kept < out.size(); ++row) {
      std::copy_n(&uncut[row * whole + row_bytes(info.type, columns.begin)], kept, &out[row * kept]);
    }
  });
}

std::unique_ptr<Buffer> load_vector(Backend& backend, const TensorSource& source, const std::string& name, Range part) {
  const std::vector<float> values = read_floats(source, name);
  std::unique_ptr<Buffer> buffer = backend.make_buffer(part.size());
  backend.write(*buffer, std::span(values).subspan(part.begin, part.size()));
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
             const Capacity& capacity)
    : backend(device), spec(std::move(model)), slice(std::move(part)), layers(slice.layers.size()) {
  for (const TensorSpec& tensor : tensor_specs(spec)) {
    if (!holds(slice, spec, tensor)) continue;
    Weights& owner = tensor.layer < 0 ? ends : layers[tensor.layer - slice.layers.begin];
    const Range columns = cut(slice, spec, tensor.layer, tensor.columns);
    if (tensor.is_matrix()) {
      const Range rows = cut(slice, spec, tensor.layer, tensor.rows);
      owner.matrices[tensor.role] = load_matrix(backend, source, tensor.name, rows, columns);
    } else {
      owner.vectors[tensor.role] = load_vector(backend, source, tensor.name, columns);
    }
  }

  const std::vector<int> windows = cache_windows(spec);
  for (int index = slice.layers.begin; index < slice.layers.end; ++index) {
    const LayerSpec& described = spec.layers[index];
    const Range heads = slice.part(index).heads;
    ShardLayer& layer = layers[index - slice.layers.begin];
    layer.attention = {heads.size(), described.group(), heads.begin % described.group(), described.window,
                       described.attention_scale};
    layer.cache_shape = {kv, kv_heads_of(described, heads).size(), described.head_size};
    layer.cache_group = static_cast<int>(std::ranges::find(windows, described.window) - windows.begin());
    layer.rope = described.rope;
    layer.cache = backend.make_cache(layer.cache_shape, capacity.pages[layer.cache_group]);
  }

  const auto make_rows = [&](size_t width) { return backend.make_buffer(width * capacity.batch_rows); };
  hidden = make_rows(spec.width);
  update = make_rows(spec.width);
  queries = make_rows(widest(spec, slice, Axis::queries));
  attended = make_rows(widest(spec, slice, Axis::queries));
  keys = make_rows(widest(spec, slice, Axis::keys));
  values = make_rows(widest(spec, slice, Axis::values));
  for (const RopeSpec& rope : spec.ropes) turns.push_back(make_rows(2 * rope.frequencies.size()));
  logits = backend.make_buffer(reads_out() ? static_cast<size_t>(capacity.readout_rows) * slice.vocabulary.size() : 0);
}

size_t Shard::buffer_bytes(const ModelSpec& spec, const Slice& slice, const Capacity& capacity) {
  size_t width = 2 * (spec.width + widest(spec, slice, Axis::queries) + widest(spec, slice, Axis::keys));
  for (const RopeSpec& rope : spec.ropes) width += 2 * rope.frequencies.size();
  return sizeof(float) *
         (width * capacity.batch_rows + static_cast<size_t>(capacity.readout_rows) * slice.vocabulary.size());
}

}  // namespace caravan
