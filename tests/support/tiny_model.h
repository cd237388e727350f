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

// Weights large enough that attention is far from uniform.
class RandomSource final : public TensorSource {
 public:
  RandomSource(const ModelSpec& spec, WeightType matrix_type) {
    std::mt19937 random(7);
    for (const TensorSpec& tensor : tensor_specs(spec)) {
      const TensorInfo& info =
          tensors_[tensor.name] = {tensor.is_matrix() ? matrix_type : WeightType::f32, shape_of(spec, tensor)};
      const bool is_norm = tensor.name.ends_with("norm.weight");
      const float deviation = tensor.is_matrix() ? 1.2F / std::sqrt(static_cast<float>(info.columns())) : 0.2F;
      bytes_[tensor.name].resize(info.bytes());
      encode(info.type, random_floats(random, info.rows() * info.columns(), deviation, is_norm ? 1 : 0),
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
