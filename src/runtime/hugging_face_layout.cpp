#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "formats/folder_weights.h"
#include "formats/foreign.h"
#include "formats/mxfp4.h"
#include "model/encoders.h"
#include "model/read_spec.h"
#include "model/renamed.h"
#include "model/sources.h"
#include "model/tensor_totals.h"
#include "model/tensors.h"
#include "runtime/folder_contents.h"
#include "runtime/folder_layout.h"

namespace caravan {
namespace {

WeightType declared_type(const Json& config) {
  for (const char* key : {"dtype", "torch_dtype"}) {
    const Json name = config.value(key, Json());
    if (name == "float32") return WeightType::f32;
    if (name == "float16") return WeightType::f16;
  }
  return WeightType::bf16;
}

// No other quantization gets past spec_from_config.
void declare_mxfp4_experts(TensorTable& tensors) {
  for (auto& [name, info] : tensors) {
    const bool fits = info.columns() % type_info(WeightType::mxfp4).block_values == 0;
    if (info.shape.size() == 3 && fits) info.type = WeightType::mxfp4;
  }
}

// config.json beside safetensors or PyTorch files, as transformers saves a model.
class HuggingFaceLayout final : public FolderLayout {
 public:
  HuggingFaceLayout(const Path& folder, std::optional<Path> weights, uint64_t pending_bytes)
      : FolderLayout(folder), folder_(folder), weights_(std::move(weights)), pending_bytes_(pending_bytes) {}

  Path path() const override { return folder_; }

  std::vector<Path> weight_files() override {
    std::vector<Path> files = shards_of(weights());
    if (files.front() != weights()) files.push_back(weights());
    files.push_back(folder_ / "config.json");
    return files;
  }

 private:
  std::optional<Outline> outline_without_weights() override {
    if (weights_ && std::ranges::all_of(shards_of(*weights_), is_present)) return std::nullopt;
    const Json config = read_config();
    const ModelSpec spec = read_spec(config, folder_);
    Outline outline = implied_outline(spec, expected_type(spec, declared_type(config)));
    if (!config.value("quantization_config", Json()).empty()) declare_mxfp4_experts(outline.second);
    return outline;
  }

  OpenModel load() override {
    ModelSpec spec = read_spec(read_config(), folder_);
    std::unique_ptr<FileTensors> source = open_weights(weights());
    // MLX keeps a quantized matrix as three tensors.
    const auto is_mlx = [](const auto& tensor) { return tensor.first.ends_with(".biases"); };
    if (std::ranges::any_of(source->tensors(), is_mlx)) refuse_foreign(Foreign::mlx, folder_);
    if (spec.is_encoder) {
      std::unique_ptr<TensorSource> named = encoder_weights(std::move(source), spec);
      return {std::move(spec), std::move(named)};
    }
    for (const TensorSpec& tensor : tensor_specs(spec)) source->check_readable(tensor.hugging_face_name);
    if (spec.tied_output && has_distinct_output(*source)) {
      log_info("config.json ties the output matrix to the embedding, but the weights hold their own, which is used.");
      spec.tied_output = false;
    }
    std::unique_ptr<TensorSource> named =
        in_gguf_conventions(with_decoder_prefix(with_mxfp4_joined(std::move(source))), spec);
    return {std::move(spec), std::move(named)};
  }

  // What the folder holds instead of a model explains more than a fault in its config would.
  Json read_config() const {
    if (!weights_ && pending_bytes_ == 0) refuse_other_weights(folder_);
    if (is_present(folder_ / "adapter_config.json") &&
        (is_present(folder_ / "adapter_model.safetensors") || is_present(folder_ / "adapter_model.bin"))) {
      fail(
          "{} holds both a model and an adapter (LoRA), which Caravan would not apply. Merge them (in PEFT, "
          "merge_and_unload), or move the adapter's files away to run the model alone.",
          folder_.string());
    }
    if (!is_present(folder_ / "config.json")) {
      fail("{} has no config.json, params.json or GGUF file, so it is not a model's folder.", folder_.string());
    }
    return read_json_file(folder_ / "config.json");
  }

  const Path& weights() const {
    if (weights_) return *weights_;
    fail(
        "{} holds no weights: there is no model.safetensors, pytorch_model.bin or index of their shards. Download them "
        "into the same folder.",
        folder_.string());
  }

  // The size of a download is better evidence than the config, which is often copied from another model.
  WeightType expected_type(const ModelSpec& spec, WeightType declared) const {
    if (pending_bytes_ == 0) return declared;
    if (pending_bytes_ >= stored_bytes(implied_outline(spec, WeightType::f32).second)) return WeightType::f32;
    return declared == WeightType::f32 ? WeightType::bf16 : declared;
  }

  Path folder_;
  std::optional<Path> weights_;
  uint64_t pending_bytes_;
};

}  // namespace

std::unique_ptr<Layout> hugging_face_layout(const Path& folder, std::optional<Path> weights, uint64_t pending_bytes) {
  return std::make_unique<HuggingFaceLayout>(folder, std::move(weights), pending_bytes);
}

}  // namespace caravan
