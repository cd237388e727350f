#include "model/sources.h"

#include <algorithm>
#include <cstring>

#include "model/arranged.h"
#include "model/family.h"
#include "model/tensors.h"
#include "quant/decode.h"

namespace caravan {
namespace {

constexpr const char* kEmbedding = "model.embed_tokens.weight";
constexpr const char* kOutput = "lm_head.weight";

class HuggingFaceSource final : public TensorSource {
 public:
  HuggingFaceSource(std::unique_ptr<TensorSource> source, const ModelSpec& spec) : source_(std::move(source)) {
    TensorTable stored = source_->tensors();
    // Of two tied matrices, some tools save only the output.
    const bool under_output = spec.tied_output && !stored.contains(kEmbedding) && stored.contains(kOutput);
    if (under_output) stored[kEmbedding] = stored.at(kOutput);
    check_tensors(spec, stored, &TensorSpec::hugging_face_name);
    const Family& family = family_named(spec.family);
    for (const TensorSpec& tensor : tensor_specs(spec)) {
      const bool turned = tensor.outputs() == Axis::queries || tensor.outputs() == Axis::keys;
      const bool reordered = turned && family.pairing == Pairing::neighbours;
      const bool adds_one = family.norms_less_one && tensor.name.ends_with("norm.weight");
      tensors_[tensor.name] = stored.at(tensor.hugging_face_name);
      origins_[tensor.name] = {tensor.hugging_face_name, reordered ? spec.layers[tensor.layer].head_size : 0, adds_one};
      if (adds_one) tensors_[tensor.name].type = WeightType::f32;
      if (under_output && tensor.role == Role::embedding) origins_[tensor.name].name = kOutput;
    }
  }

  const TensorTable& tensors() const override { return tensors_; }

  void read_rows(const std::string& name, int64_t first_row, std::span<std::byte> out) const override {
    const Origin& origin = origins_.at(name);
    if (origin.adds_one) {
      std::vector<float> weights = read_floats(*source_, origin.name);
      for (float& weight : weights) weight += 1;
      std::memcpy(out.data(), weights.data(), out.size());
      return;
    }
    if (origin.head_size == 0) return source_->read_rows(origin.name, first_row, out);

    const TensorInfo& info = tensors_.at(name);
    if (info.shape.size() == 2) {
      const size_t bytes = row_bytes(info.type, info.columns());
      for (size_t row = 0; row * bytes < out.size(); ++row) {
        source_->read_rows(origin.name, origin.position(first_row + static_cast<int64_t>(row)),
                           out.subspan(row * bytes, bytes));
      }
      return;
    }
    std::vector<std::byte> bias(out.size());
    source_->read_rows(origin.name, 0, bias);
    const int64_t bytes = type_info(info.type).block_bytes;
    for (int64_t index = 0; index < info.columns(); ++index) {
      std::copy_n(&bias[origin.position(index) * bytes], bytes, &out[index * bytes]);
    }
  }

 private:
  struct Origin {
    std::string name;
    int head_size = 0;  // not 0 if the outputs are reordered for RoPE
    bool adds_one = false;

    // Hugging Face pairs value i of a head with value i + head_size / 2, and GGUF's Llama pairs neighbours.
    int64_t position(int64_t index) const {
      const int64_t within = index % head_size;
      return index - within + within / 2 + within % 2 * (head_size / 2);
    }
  };

  std::unique_ptr<TensorSource> source_;
  TensorTable tensors_;
  std::map<std::string, Origin> origins_;
};

}  // namespace

std::vector<float> read_floats(const TensorSource& source, const std::string& name) {
  const TensorInfo& info = source.tensors().at(name);
  std::vector<std::byte> bytes(info.bytes());
  source.read_rows(name, 0, bytes);
  std::vector<float> values(info.rows() * info.columns());
  decode(info.type, bytes.data(), values);
  return values;
}

bool has_distinct_output(const TensorSource& source) {
  const TensorTable& tensors = source.tensors();
  if (!tensors.contains(kEmbedding) || !tensors.contains(kOutput)) return false;
  const TensorInfo& embedding = tensors.at(kEmbedding);
  const TensorInfo& output = tensors.at(kOutput);
  if (embedding.type != output.type || embedding.shape != output.shape) return true;
  if (embedding.bytes() == 0) return false;

  constexpr int64_t kRowsAtOnce = 256;
  std::vector<std::byte> left;
  std::vector<std::byte> right;
  for (int64_t row = 0; row < embedding.rows(); row += kRowsAtOnce) {
    left.resize(std::min(kRowsAtOnce, embedding.rows() - row) * row_bytes(embedding.type, embedding.columns()));
    right.resize(left.size());
    source.read_rows(kEmbedding, row, left);
    source.read_rows(kOutput, row, right);
    if (std::memcmp(left.data(), right.data(), left.size()) != 0) return true;
  }
  return false;
}

std::unique_ptr<TensorSource> in_gguf_conventions(std::unique_ptr<TensorSource> source, const ModelSpec& spec) {
  return std::make_unique<HuggingFaceSource>(arranged(std::move(source), spec), spec);
}

}  // namespace caravan
