#include "runtime/folder_contents.h"

#include <algorithm>
#include <set>

#include "base/encoding.h"
#include "base/error.h"
#include "base/split_name.h"
#include "formats/foreign.h"
#include "hub/selection.h"

namespace caravan {
namespace {

constexpr size_t kMostModelsShown = 20;

// Hidden files are left out: macOS puts a "._NAME" beside every file that it copies to another system's disk.
std::vector<Path> files_in(const Path& folder) {
  std::vector<Path> files;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    if (!entry.path().filename().string().starts_with('.') && !entry.is_directory(ignored))
      files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

bool may_be_llama2c(std::string_view name) {
  for (const char* other :
       {"tok", "pytorch_model", "adapter_", "training_args", "optimizer", "scheduler", "rng_state"}) {
    if (name.starts_with(other)) return false;
  }
  return name.ends_with(".pt") || name.ends_with(".pth") || name.ends_with(".bin");
}

[[noreturn]] void refuse_several(const Path& folder, const std::vector<Path>& models) {
  std::string list;
  for (size_t index = 0; index < std::min(models.size(), kMostModelsShown); ++index)
    list += "\n  " + models[index].string();
  if (models.size() > kMostModelsShown) list += fmt::format("\n  and {} more", models.size() - kMostModelsShown);
  fail("{} holds several models. Name one of them:{}", folder.string(), list);
}

}  // namespace

Path folder_of(const Path& file) { return std::filesystem::absolute(file).parent_path(); }

bool is_meta_shard(const Path& file) {
  constexpr std::string_view kStem = "consolidated";
  const std::string stem = file.stem().string();
  return file.extension() == ".pth" && stem.starts_with(kStem) &&
         stem.find_first_not_of(".0123456789", kStem.size()) == std::string::npos;
}

std::vector<Path> meta_shards(const Path& folder) {
  std::vector<Path> files = files_in(folder);
  std::erase_if(files, [](const Path& file) { return !is_meta_shard(file); });
  return files;
}

std::vector<Path> lone_models(const Path& folder) {
  const bool has_config = is_present(folder / "config.json");
  std::vector<Path> models;
  std::set<std::string> split_sets;
  for (const Path& file : files_in(folder)) {
    const std::string name = to_lower(file.filename().string());
    if (!is_gguf_model(name) && (has_config || !may_be_llama2c(name))) continue;
    const auto split = SplitName::parse(name);
    if (!split || split_sets.insert(split->part(1)).second) models.push_back(file);
  }
  return models;
}

void refuse_other_weights(const Path& folder) {
  if (const std::vector<Path> models = lone_models(folder); models.size() > 1) refuse_several(folder, models);
  if (is_present(folder / "adapter_config.json")) refuse_foreign(Foreign::adapter, folder);
  for (const Path& place : {folder, folder / "onnx"}) {
    for (const Path& file : files_in(place)) {
      if (const auto foreign = foreign_by_name(file)) refuse_foreign(*foreign, file);
    }
  }
  for (const Path& file : files_in(folder)) {
    const std::string name = file.filename().string();
    if (name.starts_with("model-") && name.ends_with(".safetensors")) {
      fail("{} holds shards but not their index, model.safetensors.index.json; download it into the same folder",
           folder.string());
    }
    if (name.starts_with("pytorch_model-")) {
      fail("{} holds shards but not their index, pytorch_model.bin.index.json; download it into the same folder",
           folder.string());
    }
    if (name.starts_with("consolidated") && name.ends_with(".safetensors")) {
      fail(
          "{} is in Mistral's own layout, which Caravan does not read. Download config.json and the model*.safetensors "
          "files from the same page, or use a GGUF file.",
          file.string());
    }
  }
}

}  // namespace caravan
