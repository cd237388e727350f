#pragma once

#include "base/token.h"
#include "model/tensors.h"
#include "support/random_weights.h"

namespace caravan::testing {

// One layer for each window.
inline ModelSpec tiny_spec(const std::vector<int>& windows) {
  ModelSpec spec{"llama", 64, 101, 4096, 1e-5F, false, {}, {{32, 1000}}};
  for (const int window : windows) spec.layers.push_back({6, 2, 32, 96, window, 0, 0.25F, true, true, true});
  return spec;
}

// Models in the manner of Qwen3.5, Gemma 4 and gpt-oss, with four layers and every feature of those.
inline std::vector<ModelSpec> modern_specs() {
  ModelSpec qwen = tiny_spec({kRecurrent, 0, kRecurrent, 0});
  for (LayerSpec& layer : qwen.layers) {
    layer.gated_heads = layer.head_norms = true;
    layer.output_bias = layer.feed_forward_bias = false;
    if (layer.is_recurrent()) layer = {4, 4, 16, 96, kRecurrent, kNoRope};
    if (layer.is_recurrent()) layer.delta = {2, 32, 4};
  }
  qwen.layers[2].experts = qwen.layers[3].experts = {5, 2, true, 64};

  ModelSpec gemma = tiny_spec({0, 9, 0, 9});
  gemma.layer_input_size = 32;
  for (LayerSpec& layer : gemma.layers) {
    layer.head_norms = layer.post_norms = layer.value_norm = layer.scales_output = true;
    layer.qkv_bias = layer.output_bias = layer.feed_forward_bias = false;
    layer.activation = Activation::gelu;
  }
  gemma.layers[0].keys_are_values = true;
  gemma.layers[1].experts = gemma.layers[3].experts = {5, 2, true, 64, true};
  gemma.layers[3].cache_source = 1;

  ModelSpec oss = tiny_spec({9, 0, 9, 0});
  for (LayerSpec& layer : oss.layers) {
    layer.sinks = true;
    layer.activation = Activation::clamped_silu;
    layer.experts = {5, 2};
  }
  return {qwen, gemma, oss};
}

// In the manner of BERT.
inline ModelSpec tiny_encoder() {
  ModelSpec spec = tiny_spec({0, 0});
  spec.trained_context = 300;
  spec.ropes.clear();
  spec.is_encoder = spec.tied_output = true;
  spec.token_types = 2;
  for (LayerSpec& layer : spec.layers) {
    layer.rope = kNoRope;
    layer.lone_gate = true;
    layer.activation = Activation::exact_gelu;
  }
  return spec;
}

// Weights large enough that attention is far from uniform.
class RandomSource final : public TensorSource {
 public:
  RandomSource(const ModelSpec& spec, WeightType matrix_type) {
    std::mt19937 random(7);
    for (const TensorSpec& tensor : tensor_specs(spec)) {
      const TensorInfo& info =
          tensors_[tensor.name] = {tensor.is_matrix() ? matrix_type : WeightType::f32, shape_of(spec, tensor)};
      const bool is_norm =
          tensor.name.find("norm") != std::string::npos || tensor.name.find("scale") != std::string::npos;
      const float mean = is_norm && !tensor.name.ends_with("bias") ? 1.0F
                         : tensor.role == Role::delta_rate         ? -1.0F
                                                                   : 0.0F;
      const float deviation = tensor.is_matrix() ? 1.2F / std::sqrt(static_cast<float>(info.columns())) : 0.2F;
      bytes_[tensor.name].resize(info.bytes());
      encode(info.type, random_floats(random, info.rows() * info.columns(), deviation, mean),
             bytes_[tensor.name].data());
    }
  }

  const TensorTable& tensors() const override { return tensors_; }
  void read_rows(const std::string& name, int64_t first_row, std::span<std::byte> out) const override {
    const TensorInfo& info = tensors_.at(name);
    std::copy_n(&bytes_.at(name).at(first_row * row_bytes(info.type, info.columns())), out.size(), out.begin());
  }

 private:
  TensorTable tensors_;
  std::map<std::string, std::vector<std::byte>> bytes_;
};

inline std::vector<Token> random_tokens(std::mt19937& random, size_t count, int vocabulary) {
  std::vector<Token> tokens(count);
  for (Token& token : tokens) token = static_cast<Token>(random() % vocabulary);
  return tokens;
}

}  // namespace caravan::testing
