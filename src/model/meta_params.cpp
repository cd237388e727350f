#include "model/meta_params.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

#include "base/encoding.h"
#include "base/json.h"
#include "model/families.h"
#include "model/limits.h"

namespace caravan {
namespace {

constexpr std::string_view kKnownKeys[] = {"dim", "n_layers", "n_heads", "n_kv_heads", "head_dim", "vocab_size",
                                           "hidden_dim", "multiple_of", "ffn_dim_multiplier", "norm_eps", "rope_theta",
                                           "use_scaled_rope", "rope_scale_factor", "max_seq_len",
                                           // These do not change what the model computes.
                                           "max_batch_size", "dropout"};

constexpr int kLlama2Vocabulary = 32000;

void refuse_other_designs(const Json& params, const std::string& source) {
  const auto has = [&](const char* key) { return params.contains(key) && !params[key].is_null() && params[key] != -1; };
  if (has("moe_args") || has("moe")) {
    fail(
        "{} describes a mixture of experts, which Caravan does not read in this layout. Use Mixtral as a Hugging Face "
        "folder or a GGUF file; Llama 4 does not run, and llama3.3:70b is the nearest that does.",
        source);
  }
  if (has("vision_chunk_size") || has("vision_args") || has("vision_encoder")) {
    fail(
        "{} describes a vision model, such as Llama 3.2 Vision, and Caravan runs text models. The text half of the 11B "
        "is Llama 3.1 8B: caravan run llama3.1:8b",
        source);
  }
  if (has("quantization_args") || has("lora_args")) {
    fail(
        "{} describes one of Meta's quantized checkpoints (SpinQuant or QLoRA), which are made for ExecuTorch. Use the "
        "16-bit checkpoint with --quantize, or a GGUF file: caravan run llama3.2:1b",
        source);
  }
}

double number(const MetaParams& params, const std::string& key, double fallback) {
  const auto found = params.values.find(key);
  return found == params.values.end() ? fallback : found->second;
}

// Two thirds of four times the width, scaled, and rounded up. Each step truncates as Meta's code does.
int channel_count(const MetaParams& params) {
  if (params.values.contains("hidden_dim")) return params.size("hidden_dim", kMostWidth);
  const int64_t plain = int64_t{8} * params.size("dim", kMostWidth) / 3;
  const double scaled = std::floor(number(params, "ffn_dim_multiplier", 1) * static_cast<double>(plain));
  if (!(scaled >= 1 && scaled <= kMostWidth)) fail("In {}, \"ffn_dim_multiplier\" cannot be right.", params.source);
  const int multiple = params.size("multiple_of", kMostWidth, 256);
  return (static_cast<int>(scaled) + multiple - 1) / multiple * multiple;
}

// Llama 3.2 1B and 3B differ from the others in ways that their params.json does not state.
bool is_small_llama_3_2(const MetaParams& params) {
  const std::pair shape(number(params, "dim", 0), number(params, "n_layers", 0));
  return number(params, "use_scaled_rope", 0) != 0 &&
         (shape == std::pair(2048.0, 16.0) || shape == std::pair(3072.0, 28.0));
}

// Each generation can be told by a setting that it was the first to use.
int usual_context(const MetaParams& params) {
  if (number(params, "use_scaled_rope", 0) != 0) return 131072;   // Llama 3.1 to 3.3
  if (number(params, "rope_theta", 0) == 500000) return 8192;     // Llama 3
  if (number(params, "rope_theta", 0) == 1000000) return 16384;   // Code Llama
  return number(params, "norm_eps", 1e-5) == 1e-6 ? 2048 : 4096;  // Llama 1 or 2
}

}  // namespace

MetaParams MetaParams::read(const Path& params_json) {
  MetaParams params{.source = params_json.string()};
  const Json json = read_json_file(params_json);
  if (!json.is_object()) fail("{} must hold an object.", params.source);
  refuse_other_designs(json, params.source);
  for (const auto& [key, value] : json.get_ref<const Json::object_t&>()) {
    // Meta's text models may list the settings of the vision part that they lack.
    if (value.is_null() || key.starts_with("vision_")) continue;
    if (!value.is_number() && !value.is_boolean()) {
      fail("In {}, \"{}\" must be a number, true or false, not {}.", params.source, printable(key),
           printable(dump_json(value)));
    }
    params.values[key] = value.is_boolean() ? static_cast<double>(value.get<bool>()) : value.get<double>();
  }
  // Llama 1 and 2 leave it to the tokenizer.
  if (number(params, "vocab_size", 0) == -1) params.values.erase("vocab_size");
  return params;
}

int MetaParams::size(const std::string& key, int most, std::optional<int> fallback) const {
  if (!values.contains(key) && !fallback) fail("{} lacks \"{}\".", source, key);
  const double value = number(*this, key, fallback.value_or(0));
  if (!(value >= 1 && value <= most) || value != std::floor(value)) {
    fail("In {}, \"{}\" is {}; it must be a whole number from 1 to {}.", source, key, value, most);
  }
  return static_cast<int>(value);
}

int MetaParams::head_size() const {
  return size("head_dim", kMostHeadSize, size("dim", kMostWidth) / size("n_heads", kMostHeads));
}

ModelSpec spec_from_params(const MetaParams& params, std::optional<bool> tied_output) {
  for (const auto& [key, value] : params.values) {
    if (!std::isfinite(value))
      fail("In {}, \"{}\" is {}, which cannot be right.", params.source, printable(key), value);
    if (std::ranges::find(kKnownKeys, key) != std::end(kKnownKeys)) continue;
    fail(
        "{} has the setting \"{}\", which no Llama checkpoint has and which may change the answers. Use the model's "
        "Hugging Face folder or a GGUF file.",
        params.source, printable(key));
  }
  const int heads = params.size("n_heads", kMostHeads);
  Json config = {
      {"model_type", "llama"},
      {"hidden_size", params.size("dim", kMostWidth)},
      {"intermediate_size", channel_count(params)},
      {"num_hidden_layers", params.size("n_layers", kMostLayers)},
      {"num_attention_heads", heads},
      {"num_key_value_heads", params.size("n_kv_heads", kMostHeads, heads)},
      {"head_dim", params.head_size()},
      {"vocab_size", params.size("vocab_size", kMostVocabulary, kLlama2Vocabulary)},
      {"max_position_embeddings", params.size("max_seq_len", kMostContext, usual_context(params))},
      {"rms_norm_eps", number(params, "norm_eps", 1e-5)},
      {"rope_theta", number(params, "rope_theta", 10000)},
      {"tie_word_embeddings", tied_output.value_or(is_small_llama_3_2(params))},
  };
  if (number(params, "use_scaled_rope", 0) != 0) {
    config["rope_scaling"] = {{"rope_type", "llama3"},
                              {"factor", number(params, "rope_scale_factor", is_small_llama_3_2(params) ? 32 : 8)},
                              {"low_freq_factor", 1},
                              {"high_freq_factor", 4},
                              {"original_max_position_embeddings", 8192}};
  }
  return spec_from_config(config);
}

}  // namespace caravan
