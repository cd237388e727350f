#include "runtime/export.h"

#include <algorithm>

#include "base/draft_file.h"
#include "base/error.h"
#include "base/log.h"
#include "formats/gguf_writer.h"
#include "hub/progress.h"
#include "hub/revision.h"
#include "model/converted.h"
#include "model/encoders.h"
#include "model/pooling.h"
#include "model/tensor_totals.h"
#include "model/to_gguf.h"

namespace caravan {
namespace {

constexpr int64_t kQuantizationVersion = 2;

Metadata keys_of(const ModelFiles& files, const ModelSpec& spec) {
  if (files.is_gguf()) {
    Metadata keys = read_gguf_metadata(files.weight_files().front());
    // These describe the input's bytes, not the model.
    std::erase_if(keys.values, [](const auto& entry) {
      return entry.first.starts_with("split.") || entry.first.starts_with("quantize.");
    });
    // Such files may count layers that only guess further tokens, and those are left out.
    if (std::ranges::any_of(spec.layers, &LayerSpec::is_recurrent)) {
      const std::string own = keys.text("general.architecture").value_or("") + ".";
      std::erase_if(keys.values, [&](const auto& entry) { return entry.first.starts_with(own); });
      keys.values.merge(gguf_keys(spec).values);
      write_pooling(spec, keys);
    }
    return keys;
  }
  Metadata keys = spec.is_encoder ? encoder_gguf_keys(spec) : gguf_keys(spec);
  write_pooling(spec, keys);
  keys.values.merge(files.text_keys().values);
  if (keys.values.emplace("tokenizer.ggml.model", std::string("none")).second) {
    log_info("{} has no tokenizer, so the GGUF file will take token ids but not text.", files.name());
  }
  return keys;
}

void warn_of_requantizing(const TensorTable& stored, const TensorTable& wanted) {
  const auto changed = std::ranges::find_if(stored, [&](const auto& tensor) {
    const WeightType type = wanted.at(tensor.first).type;
    return is_quantized(tensor.second.type) && is_quantized(type) && type != tensor.second.type;
  });
  if (changed == stored.end()) return;
  log_info(
      "The weights are already quantized, and quantizing them again loses quality. If you can, start from the "
      "16-bit model.");
}

}  // namespace

void check_export(const ModelFiles& files, const Path& path) {
  check_replaceable(path);
  // Both stores name a file by its hash, which other programs then trust.
  std::error_code ignored;
  const Path target = std::filesystem::canonical(path, ignored);
  if (const std::string name = target.filename().string(); is_hash(name) || name.starts_with("sha256-")) {
    fail("cannot write {}: it is a downloaded model that other programs share; choose another name", path.string());
  }
  if (files.missing_bytes() == 0) return;
  files.outline();
  files.text_keys();
}

uint64_t export_gguf(ModelFiles& files, Mix mix, const Path& path, int threads) {
  auto [spec, source] = files.open();
  Metadata keys = keys_of(files, spec);
  keys.values["general.file_type"] = int64_t{file_type_of(mix)};
  keys.values["general.quantization_version"] = kQuantizationVersion;

  if (!files.is_gguf() && !spec.is_encoder) source = with_rope_tensors(std::move(source), spec);
  TensorTable wanted = in_mix(spec, source->tensors(), mix);
  warn_of_requantizing(source->tensors(), wanted);
  const uint64_t total_bytes = stored_bytes(wanted);
  source = converted(std::move(source), std::move(wanted), Checked::all);

  Progress progress(total_bytes);
  uint64_t done_bytes = 0;
  return write_gguf(path, keys, *source, threads,
                    [&](uint64_t bytes) { progress.received(bytes, done_bytes += bytes); });
}

}  // namespace caravan
