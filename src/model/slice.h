#pragma once

#include <vector>

#include "compute/backend.h"
#include "model/spec.h"
#include "model/tensors.h"

namespace caravan {

struct Range {
  int begin = 0;
  int end = 0;

  int size() const { return end - begin; }
  bool contains(int index) const { return index >= begin && index < end; }
};

// Ascending ranges that are held as one.
struct Cut {
  std::vector<Range> ranges;

  void add(Range range);
  int size() const;
};

struct LayerSlice {
  Range heads;     // query heads, or a delta rule's key heads
  Range channels;  // of the feed-forward, or of each expert that is held
  Range experts;
  Range shared_channels;
};

// The part of a model that one device holds. Ranges may be unequal or empty, but cuts of a matrix's columns must fall
// on its blocks. The slice that starts at layer 0 embeds, and the one that ends at the last layer reads out.
struct Slice {
  Range layers;
  std::vector<LayerSlice> parts;  // one for each of `layers`
  Range vocabulary;
  bool last_embeds = false;  // on one machine: the slice that reads out embeds too, so tied weights are held once

  static Slice whole(const ModelSpec& spec);
  // A stage of a pipeline on one machine.
  static Slice local_stage(const ModelSpec& spec, Range layers);

  const LayerSlice& part(int layer) const { return parts[layer - layers.begin]; }
};

// Every KV head that one of these query heads reads.
Range kv_heads_of(const LayerSpec& layer, Range heads);
bool holds(const Slice& slice, const ModelSpec& spec, const TensorSpec& tensor);
// The slice's part of an axis of a tensor in `layer`.
Cut cut(const Slice& slice, const ModelSpec& spec, int layer, Axis axis);
// Of a vector or a table.
size_t held_floats(const Slice& slice, const ModelSpec& spec, const TensorSpec& tensor);
CacheShape cache_shape_of(const Slice& slice, const ModelSpec& spec, int layer, KvType kv);

// What the slice holds of a matrix, in the stored type.
MatrixShape held_shape(const Slice& slice, const ModelSpec& spec, const TensorSpec& tensor, WeightType type);

}  // namespace caravan
