#include "runtime/made_up_model.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "model/forward.h"
#include "quant/encode.h"
#include "runtime/footprint.h"

namespace caravan {
namespace {

constexpr int kHeadSize = 64;
constexpr int kGroup = 4;
// Matrices are tiled from a pool of pieces, since encoding them whole would take far longer than timing them.
constexpr int kPieceValues = 256;
constexpr int kPieces = 509;

uint64_t scrambled(uint64_t number) {
  number = (number + 1) * 0x9E3779B97F4A7C15;
  number = (number ^ number >> 29) * 0xD6E8FEB86659FD93;
  return number ^ number >> 32;
}

// Evenly spread, with a mean of 0 and a deviation of 1.
float noise(uint64_t number) { return (static_cast<float>(scrambled(number) % 4096) - 2047.5F) / 1182; }

uint64_t seed_of(const TensorSpec& tensor) {
  return scrambled((tensor.layer + 1) * 64 + static_cast<int>(tensor.role));
}

class MadeUpWeights final : public SliceWeights {
 public:
  MadeUpWeights(const ModelSpec& spec, WeightType type)
      : spec_(spec), type_(type), pool_(kPieces * row_bytes(type, kPieceValues)) {
    std::vector<float> numbers(size_t{kPieces} * kPieceValues);
    const float deviation = 1 / std::sqrt(static_cast<float>(spec.width));
    for (size_t index = 0; index < numbers.size(); ++index) numbers[index] = deviation * noise(index);
    encode(type, numbers, pool_.data());
  }

  WeightType type(const TensorSpec& /*matrix*/) const override { return type_; }

  RowReader rows(const TensorSpec& matrix) const override {
    const int64_t row_pieces = length_of(spec_, matrix.layer, matrix.columns) / kPieceValues;
    return [this, row_pieces, seed = seed_of(matrix)](int /*member*/, int first_row, std::span<std::byte> out) {
      const size_t bytes = pool_.size() / kPieces;
      uint64_t piece = seed + first_row * row_pieces;
      for (size_t done = 0; done < out.size(); done += bytes) {
        std::copy_n(&pool_[scrambled(piece++) % kPieces * bytes], bytes, &out[done]);
      }
    };
  }

  std::vector<float> values(const TensorSpec& vector) const override {
    std::vector<float> norm(spec_.width);
    for (size_t index = 0; index < norm.size(); ++index) norm[index] = 1 + noise(seed_of(vector) + index) / 8;
    return norm;
  }

 private:
  const ModelSpec& spec_;
  const WeightType type_;
  std::vector<std::byte> pool_;
};

TensorTable tensors_of(const ModelSpec& spec, WeightType type) {
  TensorTable tensors;
  for (const TensorSpec& tensor : tensor_specs(spec)) {
    tensors[tensor.name] = {tensor.is_matrix() ? type : WeightType::f32, shape_of(spec, tensor)};
  }
  return tensors;
}

}  // namespace

ModelSpec MadeUpShape::spec() const {
  const LayerSpec layer{.heads = width / kHeadSize,
                        .kv_heads = width / kHeadSize / kGroup,
                        .head_size = kHeadSize,
                        .channels = channels,
                        .attention_scale = 1 / std::sqrt(float{kHeadSize})};
  return {.family = "llama",
          .width = width,
          .vocabulary = vocabulary,
          .trained_context = 8192,
          .norm_epsilon = 1e-5F,
          .tied_output = true,
          .layers = std::vector(layers, layer),
          .ropes = {{.size = kHeadSize, .base = 10000}}};
}

uint64_t MadeUpShape::weights() const {
  const uint64_t layer = 2 * width + 2 * width / kGroup + 3 * channels;
  return (layers * layer + vocabulary) * width;
}

MadeUpModel::MadeUpModel(const MadeUpShape& shape, Capacity capacity, const BackendOpener& open)
    : pages_(pages_for(capacity.context)) {
  std::iota(pages_.begin(), pages_.end(), 0);
  capacity.pages = {pages_for(capacity.context)};
  const ModelSpec spec = shape.spec();
  const Slice whole = Slice::whole(spec);
  backend_ = open(workload_of(spec, whole, tensors_of(spec, shape.type), capacity), shape.bytes() + shape.bytes() / 8);
  shard_.emplace(*backend_, spec, whole, MadeUpWeights(spec, shape.type), KvType::f16, capacity);
}

std::span<const float> MadeUpModel::run(int first_position, int rows, int readout_rows) {
  Batch batch{{}, {{rows, first_position, readout_rows, {pages_}}}};
  for (int row = 0; row < rows; ++row) {
    batch.tokens.push_back(static_cast<Token>(scrambled(first_position + row) % shard_->spec.vocabulary));
  }
  Collective alone;
  forward(*shard_, batch, alone);
  return shard_->readout(shard_->lanes[0]);
}

}  // namespace caravan
