#pragma once

#include <functional>
#include <memory>
#include <span>

#include "compute/workload.h"
#include "model/shard.h"

namespace caravan {

// A Llama with heads of 64 values, four to a KV head, and a tied output. The width is a multiple of 256.
struct MadeUpShape {
  int layers = 0;
  int width = 0;
  int channels = 0;
  int vocabulary = 0;
  WeightType type = WeightType::q4_0;  // one that `encode` takes

  ModelSpec spec() const;
  // Of the matrices.
  uint64_t weights() const;
  uint64_t bytes() const { return row_bytes(type, static_cast<int64_t>(weights())); }
};

using BackendOpener = std::function<std::shared_ptr<Backend>(const Workload& workload, size_t weight_bytes)>;

// One sequence of a model with seeded weights and tokens. It needs no file.
class MadeUpModel {
 public:
  // `capacity` has no pages yet.
  MadeUpModel(const MadeUpShape& shape, Capacity capacity, const BackendOpener& open);

  // The logits of the last `readout_rows`, good until the next call.
  std::span<const float> run(int first_position, int rows, int readout_rows);

 private:
  std::shared_ptr<Backend> backend_;
  std::optional<Shard> shard_;
  PageTable pages_;
};

}  // namespace caravan
