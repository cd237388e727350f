#include "base/error.h"
#include "runtime/layout.h"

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

}  // namespace

std::unique_ptr<Layout> find_layout(const HubModel& location) {
  const Path path = file_or_its_folder(location.path);
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) return hugging_face_layout(path, location.weight_bytes);
  return gguf_layout(location);
}

}  // namespace caravan
