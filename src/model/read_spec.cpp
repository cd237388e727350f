#include "model/read_spec.h"

#include "base/error.h"
#include "model/config.h"
#include "model/encoders.h"
#include "model/families.h"
#include "model/pooling.h"

namespace caravan {
namespace {

[[noreturn]] void refuse_two_way_decoder(std::string_view key) {
  fail("The model's tokens also see later ones ({} is false), which Caravan supports only in BERT's families.", key);
}

}  // namespace

ModelSpec read_spec(const Json& config, const Path& folder) {
  std::optional<ModelSpec> encoder = encoder_from_config(config);
  ModelSpec spec = encoder ? std::move(*encoder) : spec_from_config(config);
  if (!spec.is_encoder && !Config(config, "config.json").flag("is_causal", true)) refuse_two_way_decoder("is_causal");
  spec.pooling = pooling_of_folder(folder).value_or(Pooling::mean);
  // Its checkpoint has no output matrix, whatever the config says.
  if (only_embeds(spec)) spec.tied_output = true;
  return spec;
}

ModelSpec read_spec(const Metadata& metadata, const TensorSource& source) {
  std::optional<ModelSpec> encoder = encoder_from_gguf(metadata, source.tensors());
  ModelSpec spec = encoder ? std::move(*encoder) : spec_from_gguf(metadata, source);
  const std::string causal = metadata.text("general.architecture").value_or("") + ".attention.causal";
  if (!spec.is_encoder && !metadata.boolean(causal).value_or(true)) refuse_two_way_decoder(causal);
  spec.pooling = pooling_of_gguf(metadata);
  return spec;
}

}  // namespace caravan
