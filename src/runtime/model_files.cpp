#include "runtime/model_files.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "formats/safetensors.h"
#include "model/llama.h"
#include "model/sources.h"
#include "model/tensors.h"

namespace caravan {
namespace {

// People point at a file inside a model's folder as often as at the folder.
Path file_or_its_folder(const Path& path) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) return path;
  Path folder = std::filesystem::absolute(path).parent_path();
  const std::string file = path.filename().string();
  if (file == "config.json" || file == "model.safetensors") return folder;
  if (path.extension() != ".safetensors" && file != "model.safetensors.index.json") return path;
  if (file.starts_with("model") && (file.find("-of-") != std::string::npos || path.extension() == ".json") &&
      !is_present(folder / "model.safetensors")) {
    return folder;
  }
  fail(
      "{} is not what its folder would load: that is model.safetensors, or else the shards in its index. Name the "
      "folder, or put this file beside a config.json as model.safetensors.",
      path.string());
}

HubModel locate(const std::string& name, bool needs_weights) {
  const Path path(name);
  if (is_present(path)) return {file_or_its_folder(path)};
  if (path.extension() != ".gguf" && is_hub_name(name)) return find_on_hub(name, needs_weights);
  fail(
      "There is no file or folder \"{}\". A model is a GGUF file, a Hugging Face folder, or a hub name such as "
      "HuggingFaceTB/SmolLM2-1.7B-Instruct.",
      name);
}

Json read_config(const Path& folder) {
  if (!is_present(folder / "config.json")) {
    fail("{} has no config.json, so it is not a Hugging Face model folder. For a GGUF model, name the file itself.",
         folder.string());
  }
  return read_json_file(folder / "config.json");
}

}  // namespace

ModelFiles::ModelFiles(const std::string& name, bool needs_weights) : location_(locate(name, needs_weights)) {
  std::error_code ignored;
  is_folder_ = std::filesystem::is_directory(location_.path, ignored);
}

std::pair<ModelSpec, TensorTable> ModelFiles::outline() const {
  ModelSpec spec = spec_from_config(read_config(location_.path));
  TensorTable tensors;
  uint64_t bytes_at_16_bits = 0;
  for (const TensorSpec& tensor : tensor_specs(spec)) {
    const TensorInfo& info = tensors[tensor.name] = {WeightType::bf16, shape_of(spec, tensor)};
    bytes_at_16_bits += info.bytes();
  }
  if (location_.weight_bytes >= 2 * bytes_at_16_bits) {
    for (auto& [name, info] : tensors) info.type = WeightType::f32;
  }
  return {std::move(spec), std::move(tensors)};
}

void ModelFiles::download() {
  if (location_.download) std::exchange(location_.download, nullptr)();
}

std::pair<ModelSpec, std::unique_ptr<TensorSource>> ModelFiles::open() {
  if (is_folder_) {
    ModelSpec spec = spec_from_config(read_config(location_.path));
    std::unique_ptr<TensorSource> source = open_safetensors(location_.path);
    if (spec.tied_output && has_distinct_output(*source)) {
      log_info("config.json ties the output matrix to the embedding, but the weights hold their own, which is used.");
      spec.tied_output = false;
    }
    source = in_gguf_conventions(std::move(source), spec);
    return {std::move(spec), std::move(source)};
  }
  GgufFile file = open_gguf(location_.path);
  ModelSpec spec = spec_from_gguf(file.metadata, *file.source);
  check_tensors(spec, file.source->tensors(), &TensorSpec::name);
  metadata_ = std::move(file.metadata);
  return {std::move(spec), std::move(file.source)};
}

const Metadata& ModelFiles::metadata() {
  if (!metadata_) metadata_ = read_gguf_metadata(location_.path);
  return *metadata_;
}

Tokenizer ModelFiles::tokenizer() {
  return is_folder_ ? Tokenizer::from_folder(location_.path) : Tokenizer::from_gguf(metadata());
}

std::optional<ChatTemplate> ModelFiles::chat_template(const std::optional<std::string>& replacement) {
  return is_folder_ ? ChatTemplate::from_folder(location_.path, replacement)
                    : ChatTemplate::from_gguf(metadata(), replacement);
}

}  // namespace caravan
