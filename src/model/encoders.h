#pragma once

#include <memory>
#include <optional>

#include "base/json.h"
#include "formats/file_tensors.h"
#include "formats/gguf.h"
#include "model/spec.h"

// The files of BERT and of Nomic's BERT, which has RoPE and a gated feed-forward.

namespace caravan {

// Both are empty for any other family, and leave the pooling unread.
std::optional<ModelSpec> encoder_from_config(const Json& json);
std::optional<ModelSpec> encoder_from_gguf(const Metadata& metadata, const TensorTable& tensors);

// The keys from which encoder_from_gguf makes the same spec again.
Metadata encoder_gguf_keys(const ModelSpec& spec);

// Shows a folder's tensors in GGUF's names, and checks them against `spec`, in which it notes whether the heads are
// fused. What only pre-training used is left out.
std::unique_ptr<TensorSource> encoder_weights(std::unique_ptr<FileTensors> source, ModelSpec& spec);

}  // namespace caravan
