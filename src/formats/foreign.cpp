#include "formats/foreign.h"

#include <string_view>

#include "base/encoding.h"
#include "base/error.h"

namespace caravan {
namespace {

constexpr std::pair<std::string_view, Foreign> kExtensions[] = {
    {".npz", Foreign::numpy},      {".pte", Foreign::executorch}, {".onnx", Foreign::onnx},
    {".onnx_data", Foreign::onnx}, {".pt2", Foreign::exported},   {".h5", Foreign::keras},
    {".msgpack", Foreign::keras},
};

std::string_view describe(Foreign kind) {
  switch (kind) {
    case Foreign::mlx: return "a model in MLX's own form";
    case Foreign::numpy: return "a NumPy archive (.npz), as MLX saves weights";
    case Foreign::executorch: return "an ExecuTorch program (.pte)";
    case Foreign::onnx: return "an ONNX model";
    case Foreign::adapter: return "an adapter (LoRA or another PEFT method), not a whole model";
    case Foreign::torchscript: return "a TorchScript program";
    case Foreign::exported: return "a program made by torch.export (.pt2)";
    case Foreign::keras: return "a TensorFlow or Flax checkpoint";
  }
  return {};
}

}  // namespace

std::optional<Foreign> foreign_by_name(const Path& file) {
  const std::string name = to_lower(file.filename().string());
  if (name.starts_with("adapter_model.") || name == "adapters.safetensors") return Foreign::adapter;
  if (name.starts_with("weights.") && name.ends_with(".safetensors")) return Foreign::mlx;
  for (const auto& [extension, kind] : kExtensions) {
    if (name.ends_with(extension)) return kind;
  }
  return std::nullopt;
}

void refuse_foreign(Foreign kind, const Path& path) {
  if (kind == Foreign::adapter) {
    fail(
        "{} is {}. Merge it into the base model that its adapter_config.json names (in PEFT, merge_and_unload and then "
        "save_pretrained), and run the merged folder.",
        path.string(), describe(kind));
  }
  fail(
      "{} is {}, which Caravan does not run. Use the model that it was made from, as a GGUF file or as the original "
      "safetensors or PyTorch checkpoint; --quantize makes those as small.",
      path.string(), describe(kind));
}

}  // namespace caravan
