#include <algorithm>

#include "base/error.h"
#include "formats/folder_weights.h"
#include "formats/foreign.h"
#include "formats/signature.h"
#include "runtime/folder_contents.h"
#include "runtime/layout.h"

namespace caravan {
namespace {

constexpr std::string_view kFilesThatMeanTheirFolder[] = {"config.json", "tokenizer.json", "tokenizer.model",
                                                          "tokenizer.bin", "adapter_config.json"};

// transformers' name for a file of weights, or for the index that lists it.
std::optional<std::string> hugging_face_entry(const std::string& name) {
  for (const auto& [stem, extension] : {std::pair("model", ".safetensors"), std::pair("pytorch_model", ".bin")}) {
    const std::string whole = std::string(stem) + extension;
    if (name == whole || name == whole + ".index.json") return name;
    if (name.starts_with(stem) && name.ends_with(extension) && name.find("-of-") != std::string::npos)
      return whole + ".index.json";
  }
  return std::nullopt;
}

// Running the folder's other weights in place of the ones named would be a silent mistake.
[[noreturn]] void refuse_stray(const Path& file) {
  fail(
      "{} is not what its folder would load: that is model.safetensors, or else the shards in its index. Name the "
      "folder, or put this file beside a config.json as model.safetensors.",
      file.string());
}

std::unique_ptr<Layout> layout_of_weights(const Path& file, const std::string& entry) {
  const Path folder = folder_of(file);
  if (entry == "model.safetensors.index.json" && is_present(folder / "model.safetensors")) refuse_stray(file);
  if (is_present(folder / entry)) return hugging_face_layout(folder, folder / entry, 0);
  if (find_weights(folder)) refuse_stray(file);
  return hugging_face_layout(folder, std::nullopt, 0);
}

// Anything unknown counts as GGUF, whose reader says what the file is instead.
std::unique_ptr<Layout> layout_by_content(const Path& file) {
  if (const auto foreign = foreign_by_name(file)) refuse_foreign(*foreign, file);
  if (file.extension() == ".safetensors") refuse_stray(file);
  const Format format = format_of(File(file));
  const bool is_pytorch = format == Format::zip || format == Format::pickle ||
                          (format == Format::unknown && (file.extension() == ".pt" || file.extension() == ".pth"));
  const Path folder = folder_of(file);
  if (is_pytorch && is_present(folder / "params.json")) return meta_layout(folder, file, false);
  if (is_pytorch || format == Format::llama2c) return llama2c_layout(file);
  return gguf_layout({.path = file});
}

std::unique_ptr<Layout> layout_without_weights(const Path& folder, uint64_t pending_bytes) {
  for (const Path& place : {folder, folder / "original"}) {
    if (is_present(place / "config.json")) break;
    if (is_present(place / "params.json")) return meta_layout(place, std::nullopt, pending_bytes > 0);
  }
  return hugging_face_layout(folder, std::nullopt, pending_bytes);
}

// A folder may hold a model in several layouts. The first of these that has weights wins.
std::unique_ptr<Layout> layout_of_folder(const Path& folder) {
  if (const auto weights = find_weights(folder)) return hugging_face_layout(folder, weights, 0);
  for (const Path& place : {folder, folder / "original"}) {
    if (!meta_shards(place).empty()) return meta_layout(place, std::nullopt, false);
  }
  if (const std::vector<Path> models = lone_models(folder); models.size() == 1)
    return layout_by_content(models.front());
  return layout_without_weights(folder, 0);
}

// People point at a file inside a model's folder as often as at the folder.
std::unique_ptr<Layout> layout_of_file(const Path& file) {
  const std::string name = file.filename().string();
  const Path folder = folder_of(file);
  if (const auto entry = hugging_face_entry(name)) return layout_of_weights(file, *entry);
  if (is_meta_shard(file) || (name == "params.json" && !meta_shards(folder).empty()))
    return meta_layout(folder, std::nullopt, false);
  if (name == "params.json" ||
      std::ranges::find(kFilesThatMeanTheirFolder, name) != std::end(kFilesThatMeanTheirFolder)) {
    return layout_of_folder(folder);
  }
  return layout_by_content(file);
}

}  // namespace

std::unique_ptr<Layout> find_layout(const HubModel& location) {
  if (location.go_template) return gguf_layout(location);
  std::error_code ignored;
  const bool is_folder = std::filesystem::is_directory(location.path, ignored);
  if (!location.download) return is_folder ? layout_of_folder(location.path) : layout_of_file(location.path);
  // What the cache already holds of the repository may be another layout, or a part of this one.
  return is_folder ? layout_without_weights(location.path, std::max<uint64_t>(location.weight_bytes, 1))
                   : gguf_layout(location);
}

}  // namespace caravan
