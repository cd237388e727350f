#include "cluster/checks.h"

#include <algorithm>
#include <cmath>

#include "model/limits.h"
#include "model/shard.h"

namespace caravan {
namespace {

constexpr int kMostBatchRows = 1 << 20;
constexpr int kMostPages = kMostContext / kChunkTokens;

void expect(bool holds, std::string_view part) {
  if (!holds) fail("a message has {} that cannot be right; run the same Caravan on every device", part);
}

template <class Enum>
bool is_up_to(Enum value, Enum last) {
  return static_cast<unsigned>(value) <= static_cast<unsigned>(last);
}

bool is_between(int64_t value, int64_t least, int64_t most) { return least <= value && value <= most; }
bool is_within(Range range, int size) { return is_between(range.begin, 0, range.end) && range.end <= size; }
bool is_known(WeightType type) { return weight_type_from_gguf(static_cast<uint32_t>(type)).has_value(); }

void check_slice(const ModelSpec& spec, const Slice& slice) {
  expect(is_within(slice.layers, std::ssize(spec.layers)) && slice.layers.size() > 0, "a range of layers");
  expect(std::ssize(slice.parts) == slice.layers.size(), "a list of layers");
  expect(is_within(slice.vocabulary, spec.vocabulary), "a range of the vocabulary");
  for (int index = slice.layers.begin; index < slice.layers.end; ++index) {
    const LayerSpec& layer = spec.layers[index];
    const LayerSlice& part = slice.part(index);
    expect(is_within(part.heads, layer.heads) && is_within(part.channels, layer.channels) &&
               is_within(part.experts, layer.experts.count) &&
               is_within(part.shared_channels, layer.experts.shared_channels),
           "a part of a layer");
    if (layer.has_cache()) continue;
    expect(slice.layers.contains(layer.cache_source), "a shared cache");
    const Range wanted = kv_heads_of(layer, part.heads);
    const Range stored = kv_heads_of(layer, slice.part(layer.cache_source).heads);
    expect(wanted.begin == stored.begin && wanted.end == stored.end, "a shared cache");
  }
}

void check_formation(const Assignment& assignment) {
  const Formation& formation = assignment.formation;
  expect(formation.split == Split::tensor || formation.split == Split::pipeline, "a split");
  expect(is_up_to(formation.wire, Wire::f32), "a type of sums");
  expect(is_between(assignment.rank, 1, std::ssize(formation.ranks) - 1), "a rank");
  const bool reads_out = assignment.slice.layers.end == std::ssize(assignment.spec.layers);
  const bool is_last = assignment.rank + 1 == std::ssize(formation.ranks);
  const bool is_stage = formation.split == Split::pipeline;
  expect(is_stage ? reads_out == is_last : reads_out && assignment.slice.layers.begin == 0, "a range of layers");
}

void check_capacity(const ModelSpec& spec, const Capacity& capacity) {
  expect(is_between(capacity.context, 1, kMostContext) && is_between(capacity.batch_rows, 1, kMostBatchRows) &&
             is_between(capacity.readout_rows, 0, kMostBatchRows) && is_between(capacity.lanes, 1, 2),
         "a context or a batch size");
  expect(capacity.pages.size() == cache_windows(spec).size() &&
             std::ranges::all_of(capacity.pages, [](int pages) { return is_between(pages, 0, kMostPages); }),
         "a number of pages");
}

void check_types(const Assignment& assignment) {
  auto type = assignment.types.begin();
  for (const TensorSpec& tensor : tensor_specs(assignment.spec)) {
    if (!holds(assignment.slice, assignment.spec, tensor)) continue;
    expect(type != assignment.types.end() && is_known(*type), "a type of weights");
    const int columns = held_shape(assignment.slice, assignment.spec, tensor, *type).columns;
    expect(columns % type_info(*type++).block_values == 0, "a cut of a matrix");
  }
}

// The pages that the sequence's rows read or write.
bool has_pages(const BatchSequence& sequence, const PageTable& table, int window, int pages) {
  const int step = window == kRecurrent ? kChunkTokens : kPageTokens;
  // A state comes from the token before.
  const int first = AttentionShape{.window = window == kRecurrent ? 2 : window}.first_seen(sequence.first_position);
  const int last = (sequence.first_position + sequence.rows - 1) / step;
  return last < std::ssize(table) && std::all_of(table.begin() + first / step, table.begin() + last + 1,
                                                 [&](int page) { return is_between(page, 0, pages - 1); });
}

}  // namespace

void check(const Sample& sample) { expect(is_known(sample.type), "a type of weights"); }

void check(const DeviceFacts& facts) {
  const GpuFacts gpu = facts.gpu.value_or(GpuFacts());
  const SpareCpu spare = gpu.spare_cpu.value_or(SpareCpu());
  for (const double figure : {facts.bytes_per_second, facts.products_per_second, facts.sustained_share,
                              gpu.round_trip_seconds, spare.bytes_per_second, spare.products_per_second}) {
    expect(std::isfinite(figure) && figure >= 0, "a speed");
  }
  expect(facts.threads >= 1, "a number of threads");
}

void check(const Assignment& assignment) {
  const ModelSpec& spec = assignment.spec;
  validate(spec);
  for (const LayerSpec& layer : spec.layers)
    expect(is_up_to(layer.activation, Activation::clamped_silu), "an activation");
  for (const RopeSpec& rope : spec.ropes) {
    expect(is_up_to(rope.pairing, Pairing::halves) && rope.size % 2 == 0, "a RoPE");
    for (const std::vector<float>* list : {&rope.divisors, &rope.long_divisors})
      expect(list->empty() || std::ssize(*list) == rope.size / 2, "a RoPE");
  }
  expect(is_up_to(assignment.kv, KvType::q8_0), "a type of cache");
  check_slice(spec, assignment.slice);
  check_formation(assignment);
  check_capacity(spec, assignment.capacity);
  check_types(assignment);
}

void check_step(const Assignment& assignment, const Batch& batch, size_t hidden_floats) {
  const ModelSpec& spec = assignment.spec;
  const Capacity& capacity = assignment.capacity;
  const std::vector<int> windows = cache_windows(spec);
  int64_t rows = 0;
  for (const BatchSequence& sequence : batch.sequences) {
    const int room = pages_for(capacity.context) * kPageTokens;
    expect(is_between(sequence.rows, 1, room) && is_between(sequence.first_position, 0, room - sequence.rows) &&
               is_between(sequence.readout_rows, 0, sequence.rows) && sequence.candidates >= 0,
           "a sequence");
    expect(sequence.pages.size() == windows.size(), "a list of page tables");
    for (size_t group = 0; group < windows.size(); ++group)
      expect(has_pages(sequence, sequence.pages[group], windows[group], capacity.pages[group]), "a page table");
    rows += sequence.rows;
  }
  expect(rows == std::ssize(batch.tokens) && rows <= capacity.batch_rows, "a number of rows");
  expect(batch.reads_hidden || (!spec.is_encoder && batch.readout_rows() <= capacity.readout_rows), "a readout");
  for (const auto& [group, from, to] : batch.copies) {
    expect(is_between(group, 0, std::ssize(windows) - 1) && std::min(from, to) >= 0 &&
               std::max(from, to) < capacity.pages[group],
           "a copy of a page");
  }
  const bool is_stage = assignment.formation.split == Split::pipeline;
  expect(hidden_floats == (is_stage ? rows * Shard::handed_floats(spec) : 0), "hidden rows");
}

}  // namespace caravan
