#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "model/meta_params.h"

namespace caravan {

// Tensors under Meta's names, in the shards of a model-parallel run, in order. Most checkpoints have one shard.
struct MetaCheckpoint {
  MetaParams params;
  std::vector<std::shared_ptr<const FileTensors>> shards;
  // A state dict holds a tied matrix under both names, so that only comparing them shows the tie.
  bool is_state_dict = true;
};

// The whole tensors in GGUF's names, checked against the spec. Meta's rows are already in GGUF's order.
std::pair<ModelSpec, std::unique_ptr<TensorSource>> join_shards(MetaCheckpoint checkpoint);

}  // namespace caravan
