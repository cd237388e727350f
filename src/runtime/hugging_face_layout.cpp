#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "formats/folder_weights.h"
#include "model/families.h"
#include "model/sources.h"
#include "model/tensors.h"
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

// config.json beside safetensors or PyTorch files, as transformers saves a model.
class HuggingFaceLayout final : public FolderLayout {
 public:
  HuggingFaceLayout(const Path& folder, uint64_t weight_bytes)
      : FolderLayout(folder), folder_(folder), weight_bytes_(weight_bytes) {}

  Path path() const override { return folder_; }

  Outline outline() override {
    const std::optional<Path> weights = find_weights(folder_);
    if (weights && std::ranges::all_of(shards_of(*weights), is_present)) return outline_of(open());

    const Json config = read_config();
    const ModelSpec spec = spec_from_config(config);
    return implied_outline(spec, expected_type(spec, declared_type(config)));
  }

  OpenModel open() override {
    ModelSpec spec = spec_from_config(read_config());
    std::unique_ptr<FileTensors> source = open_weights(weights());
    for (const TensorSpec& tensor : tensor_specs(spec)) source->check_readable(tensor.hugging_face_name);
    if (spec.tied_output && has_own_output(*source)) spec.tied_output = false;
    std::unique_ptr<TensorSource> renamed = in_gguf_conventions(std::move(source), spec);
    return {std::move(spec), std::move(renamed)};
  }

  std::vector<Path> weight_files() override {
    const Path entry = weights();
    std::vector<Path> files = shards_of(entry);
    if (files.front() != entry) files.push_back(entry);
    files.push_back(folder_ / "config.json");
    return files;
  }

 private:
  Json read_config() const {
    if (!is_present(folder_ / "config.json")) {
      fail("{} has no config.json, so it is not a Hugging Face model folder. For a GGUF model, name the file itself.",
           folder_.string());
    }
    return read_json_file(folder_ / "config.json");
  }

  Path weights() const {
    if (const std::optional<Path> found = find_weights(folder_)) return *found;
    fail("{} holds no weights: there is no model.safetensors or model.safetensors.index.json", folder_.string());
  }

  // The size of a download is better evidence than the config, which is often copied from another model.
  WeightType expected_type(const ModelSpec& spec, WeightType declared) const {
    if (weight_bytes_ == 0) return declared;
    uint64_t bytes_as_f32 = 0;
    for (const auto& [name, info] : implied_outline(spec, WeightType::f32).second) bytes_as_f32 += info.bytes();
    if (weight_bytes_ >= bytes_as_f32) return WeightType::f32;
    return declared == WeightType::f32 ? WeightType::bf16 : declared;
  }

  // Remembered, since finding out may read both matrices.
  bool has_own_output(const TensorSource& source) {
    if (!has_own_output_) {
      has_own_output_ = has_distinct_output(source);
      if (*has_own_output_) {
        log_info("config.json ties the output matrix to the embedding, but the weights hold their own, which is used.");
      }
    }
    return *has_own_output_;
  }

  Path folder_;
  uint64_t weight_bytes_;
  std::optional<bool> has_own_output_;
};

}  // namespace

std::unique_ptr<Layout> hugging_face_layout(const Path& folder, uint64_t weight_bytes) {
  return std::make_unique<HuggingFaceLayout>(folder, weight_bytes);
}

}  // namespace caravan
