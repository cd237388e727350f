#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "compute/backend.h"
#include "model/attention_meter.h"
#include "model/batch.h"
#include "model/slice_weights.h"

namespace caravan {

// Tensors by their role.
struct Weights {
  std::map<Role, std::unique_ptr<Matrix>> matrices;
  std::map<Role, std::unique_ptr<Buffer>> vectors;

  const Matrix& matrix(Role role) const { return *matrices.at(role); }
  // Null if the model has none.
  const Buffer* vector(Role role) const {
    const auto found = vectors.find(role);
    return found == vectors.end() ? nullptr : found->second.get();
  }
  // With no matrix if the model has none.
  Linear linear(Role weight, Role bias) const {
    return {matrices.contains(weight) ? &matrix(weight) : nullptr, vector(bias)};
  }
};

struct ShardLayer : Weights {
  int index = 0;
  LayerSpec spec;
  AttentionShape attention;
  CacheShape cache_shape;
  int cache_group = 0;
  std::shared_ptr<Cache> cache;
  FeedForward feed_forward;
  Routing routing;  // with no router in a layer without experts
  FeedForward shared_expert;
  float output_scale = 1;
};

// What a batch keeps from one sublayer to the next. Buffers that the model has no use for are empty.
struct Lane {
  std::unique_ptr<Buffer> hidden;              // [row][width]
  std::unique_ptr<Buffer> update;              // [row][width]: this rank's share of what a sublayer adds
  std::unique_ptr<Buffer> mixture;             // [row][width]: the same, of the experts beside a shared one
  std::unique_ptr<Buffer> embedded;            // [row][width]: `hidden` as it began, which makes the layers' inputs
  std::unique_ptr<Buffer> layer_inputs;        // [row][layer of the slice][value]
  std::vector<std::unique_ptr<Buffer>> turns;  // for each RoPE: [row][RopeSpec::size]
  std::unique_ptr<Buffer> queries;  // [row][head][value], or a delta rule's inputs; in the end, the last layer's
  std::unique_ptr<Buffer> logits;   // [readout row][this slice's vocabulary]
  int readout_rows = 0;
  bool reads_hidden = false;  // the readout is in `hidden`
};

// One slice's weights, cache and working rows on one back end, which must outlive it. The weights come already cut, so
// that kernels see only smaller matrices.
struct Shard {
  // The matrices named in `on_disk` are read at each use, through readers that must then stay good.
  Shard(Backend& device, ModelSpec model, Slice part, const SliceWeights& weights, KvType kv, const Capacity& capacity,
        const std::set<std::string>& on_disk = {});

  // The size of the working rows below.
  static size_t buffer_bytes(const ModelSpec& spec, const Slice& slice, const Capacity& capacity);
  static int widest_rows(const ModelSpec& spec, const Slice& slice);
  static size_t most_read_floats(const ModelSpec& spec, const Slice& slice, const Capacity& capacity);

  bool embeds() const { return slice.layers.begin == 0 && !slice.last_embeds; }
  bool reads_out() const { return slice.layers.end == static_cast<int>(spec.layers.size()); }
  // Of the latest batch. The first lane's rows come before the second's.
  std::span<float> readout(const Lane& lane) const {
    const size_t rows = lane.readout_rows;
    return lane.reads_hidden ? backend.read(*lane.hidden, rows * spec.width)
                             : backend.read(*lane.logits, rows * slice.vocabulary.size());
  }
  // What a stage hands to the next, from its first lane.
  static size_t handed_floats(const ModelSpec& spec) {
    return static_cast<size_t>(spec.layer_input_size > 0 ? 2 : 1) * spec.width;
  }
  std::vector<float> hand_over(size_t rows) const;
  void take_over(std::span<const float> handed);

  Backend& backend;
  const ModelSpec spec;
  const Slice slice;
  Weights ends;  // the embedding and the output
  std::vector<ShardLayer> layers;
  std::vector<std::vector<float>> frequencies;  // for each RoPE

  std::vector<Lane> lanes;
  std::unique_ptr<Buffer> keys;    // or a delta rule's strengths
  std::unique_ptr<Buffer> values;  // or its decays
  std::unique_ptr<Buffer> gates;   // of any kind
  std::unique_ptr<Buffer> attended;
  std::optional<AttentionMeter> meter;  // in a shard that reads out
};

}  // namespace caravan
