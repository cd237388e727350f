#include "model/encoders.h"

#include <algorithm>
#include <cmath>

#include "model/config.h"
#include "model/gguf_keys.h"
#include "model/limits.h"
#include "model/pooling.h"

namespace caravan {
namespace {

constexpr std::string_view kBert = "bert";
constexpr std::string_view kNomic = "nomic_bert";
constexpr std::string_view kNomicArchitecture = "nomic-bert";
constexpr double kUsualEpsilon = 1e-12;
constexpr double kNomicRopeBase = 1000;
constexpr int kNomicContext = 2048;

// What the two kinds of file both say.
struct Sizes {
  int width;
  int vocabulary;
  int context;
  int layers;
  int heads;
  int head_size;
  int channels;
  int token_types;
  double epsilon;
  std::optional<double> rope_base;  // only Nomic's has one
};

ModelSpec spec_of(const Sizes& sizes) {
  const bool is_bert = !sizes.rope_base;
  const LayerSpec layer{.heads = sizes.heads,
                        .kv_heads = sizes.heads,
                        .head_size = sizes.head_size,
                        .channels = sizes.channels,
                        .rope = is_bert ? kNoRope : 0,
                        .attention_scale = 1 / std::sqrt(static_cast<float>(sizes.head_size)),
                        .qkv_bias = is_bert,
                        .output_bias = is_bert,
                        .feed_forward_bias = is_bert,
                        .fused_heads = !is_bert,
                        .activation = is_bert ? Activation::exact_gelu : Activation::silu,
                        .lone_gate = is_bert};
  ModelSpec spec{.family = std::string(is_bert ? kBert : kNomic),
                 .width = sizes.width,
                 .vocabulary = sizes.vocabulary,
                 .trained_context = sizes.context,
                 .norm_epsilon = static_cast<float>(sizes.epsilon),
                 .tied_output = true,
                 .layers = std::vector(sizes.layers, layer),
                 .is_encoder = true,
                 .token_types = sizes.token_types};
  if (sizes.rope_base) spec.ropes.push_back({sizes.head_size, *sizes.rope_base, Pairing::halves});
  validate(spec);
  return spec;
}

void expect_text(const Config& config, const char* key, const char* only) {
  const std::string value = config.text(key, only);
  if (value != only) fail("The model's \"{}\" is {:?}. For this family Caravan supports \"{}\".", key, value, only);
}

void expect_number(const Config& config, const char* key, double only) {
  const double value = config.number(key, only);
  if (value != only) fail("The model's \"{}\" is {}, which Caravan does not support in this family.", key, value);
}

void expect_off(const Config& config, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (config.flag(key)) fail("The model has \"{}\" on, which Caravan does not support in this family.", key);
  }
}

// Nomic's own code names the sizes as GPT-2 does. Its repositories hold those names, or both.
Sizes read_sizes(const Config& config) {
  const auto either = [&](const char* usual, const char* other) {
    return config.has(other) && !config.has(usual) ? other : usual;
  };
  const int width = config.size(either("hidden_size", "n_embd"), kMostWidth);
  const int heads = config.size(either("num_attention_heads", "n_head"), kMostHeads);
  const int64_t token_types = config.integer("type_vocab_size", 2);
  return {.width = width,
          .vocabulary = config.size("vocab_size", kMostVocabulary),
          .context = 0,
          .layers = config.size(either("num_hidden_layers", "n_layer"), kMostLayers),
          .heads = heads,
          .head_size = config.size("head_dim", kMostHeadSize, width / heads),
          .channels = config.size(either("intermediate_size", "n_inner"), kMostWidth),
          .token_types = token_types == 0 ? 0 : checked_size("type_vocab_size", token_types, kMostTokenTypes),
          .epsilon = config.number(either("layer_norm_eps", "layer_norm_epsilon"), kUsualEpsilon)};
}

ModelSpec read_bert(const Config& config) {
  expect_text(config, "hidden_act", "gelu");
  expect_text(config, "position_embedding_type", "absolute");
  expect_off(config, {"is_decoder", "add_cross_attention"});
  Sizes sizes = read_sizes(config);
  sizes.context = config.size("max_position_embeddings", kMostContext, 512);
  return spec_of(sizes);
}

ModelSpec read_nomic(const Config& config) {
  expect_number(config, "moe_every_n_layers", 0);
  expect_text(config, "hidden_act", "silu");
  expect_text(config, "activation_function", "swiglu");
  expect_number(config, "rotary_emb_fraction", 1);
  expect_number(config, "rotary_emb_scale_base", 0);
  expect_off(config, {"prenorm", "parallel_block", "use_rms_norm", "rotary_emb_interleaved", "qkv_proj_bias",
                      "mlp_fc1_bias", "mlp_fc2_bias"});
  Sizes sizes = read_sizes(config);
  sizes.rope_base = config.number("rope_theta", config.number("rotary_emb_base", kNomicRopeBase));
  sizes.context = config.size(config.has("max_trained_positions") ? "max_trained_positions" : "max_position_embeddings",
                              kMostContext, kNomicContext);
  for (const char* key : {"rope_parameters", "rope_scaling"}) {
    const std::optional<Config> rope = config.object(key);
    if (!rope) continue;
    // Dynamic scaling, like "rotary_scaling_factor", begins only beyond the trained context.
    const char* type = rope->has("rope_type") ? "rope_type" : "type";
    if (rope->text(type, "default") != "dynamic") expect_text(*rope, type, "default");
    sizes.rope_base = rope->number("rope_theta", sizes.rope_base);
  }
  return spec_of(sizes);
}

}  // namespace

std::optional<ModelSpec> encoder_from_config(const Json& json) {
  const Config config(json, "config.json");
  const std::string type = config.text("model_type");
  if (type != kBert && type != kNomic) return std::nullopt;
  const auto classifies = [](const std::string& name) { return name.ends_with("ForSequenceClassification"); };
  if (config.has("architectures") && std::ranges::any_of(config.texts("architectures"), classifies)) refuse_reranker();
  return type == kBert ? read_bert(config) : read_nomic(config);
}

std::optional<ModelSpec> encoder_from_gguf(const Metadata& metadata, const TensorTable& tensors) {
  const std::string architecture = metadata.text("general.architecture").value_or("");
  if (architecture != kBert && architecture != kNomicArchitecture) return std::nullopt;
  if (tensors.contains("cls.weight") || tensors.contains("cls.output.weight")) refuse_reranker();
  const Keys keys(metadata, architecture);
  const int vocabulary = vocabulary_in(tensors);
  if (keys.flag("attention.causal", false)) {
    fail("The GGUF file has {} on, which Caravan does not support in this family.", keys["attention.causal"]);
  }
  if (const std::string scaling = metadata.text(keys["rope.scaling.type"]).value_or("none"); scaling != "none") {
    fail("The model's RoPE type is {:?}, which Caravan does not support in this family.", scaling);
  }

  const auto types = tensors.find("token_types.weight");
  const int width = keys.size("embedding_length", kMostWidth);
  const int heads = keys.size("attention.head_count", kMostHeads);
  Sizes sizes{
      .width = width,
      .vocabulary = vocabulary,
      .context = keys.size("context_length", kMostContext),
      .layers = keys.size("block_count", kMostLayers),
      .heads = heads,
      .head_size = keys.size("attention.key_length", kMostHeadSize, width / heads),
      .channels = keys.size("feed_forward_length", kMostWidth),
      .token_types = types == tensors.end() ? 0 : checked_size("token types", types->second.rows(), kMostTokenTypes),
      .epsilon = keys.real("attention.layer_norm_epsilon", kUsualEpsilon)};
  if (architecture != kBert) sizes.rope_base = keys.real("rope.freq_base", kNomicRopeBase);
  ModelSpec spec = spec_of(sizes);
  for (LayerSpec& layer : spec.layers) layer.fused_heads = tensors.contains("blk.0.attn_qkv.weight");
  return spec;
}

Metadata encoder_gguf_keys(const ModelSpec& spec) {
  const LayerSpec& layer = spec.layers[0];
  KeyWriter keys(spec.family == kBert ? kBert : kNomicArchitecture);
  keys.metadata.values["tokenizer.ggml.token_type_count"] = int64_t{spec.token_types};
  keys.sizes(spec, layer);
  keys.count("feed_forward_length", layer.channels);
  keys.real("attention.layer_norm_epsilon", spec.norm_epsilon);
  keys.set("attention.causal", false);
  if (!spec.ropes.empty()) keys.real("rope.freq_base", spec.ropes[0].base);
  return std::move(keys.metadata);
}

}  // namespace caravan
