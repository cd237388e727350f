#include <algorithm>
#include <cmath>

#include "base/encoding.h"
#include "model/config.h"
#include "model/families.h"
#include "model/usual.h"

namespace caravan {
namespace {

void read_yarn(const Config& settings, int context, RopeSpec& rope) {
  rope.factor = settings.number("factor", static_cast<double>(context) / rope.original_context);
  const auto positive = [&](const char* key, double usual) {
    return settings.number(key, 0) == 0 ? usual : settings.number(key);
  };
  rope.yarn = {positive("beta_fast", Yarn().fast), positive("beta_slow", Yarn().slow), settings.flag("truncate", true)};
  const double strength = settings.number("mscale", 0);
  const double discount = settings.number("mscale_all_dim", 0);
  const double magnitude = strength != 0 && discount != 0
                               ? yarn_magnitude(rope.factor, strength) / yarn_magnitude(rope.factor, discount)
                               : yarn_magnitude(rope.factor);
  rope.magnitude = static_cast<float>(settings.number("attention_factor", magnitude));
}

void read_long_rope(const Config& settings, int context, RopeSpec& rope) {
  rope.divisors = settings.numbers("short_factor");
  rope.long_divisors = settings.numbers("long_factor");
  const double factor = settings.number("factor", static_cast<double>(context) / rope.original_context);
  const double magnitude = factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(rope.original_context));
  rope.magnitude = static_cast<float>(settings.number("attention_factor", magnitude));
}

// `rope` holds the defaults. `settings` is the object that describes the scaling, if there is one.
RopeSpec read_rope(const Config& config, const std::optional<Config>& settings, RopeSpec rope, int context) {
  const double outer_share = config.number("partial_rotary_factor", 1);
  const double share = settings ? settings->number("partial_rotary_factor", outer_share) : outer_share;
  if (share != 1 && (!config.reads("partial_rotary_factor") || !(share > 0 && share < 1))) {
    fail("The model's \"partial_rotary_factor\" is {}, which its family does not support.", share);
  }
  rope.size = static_cast<int>(rope.size * share);
  if (!settings) return rope;

  rope.base = settings->number("rope_theta", rope.base);
  constexpr const char* kOriginal = "original_max_position_embeddings";
  const int original =
      (config.has(kOriginal) || config.reads(kOriginal) ? config : *settings).size(kOriginal, kMostContext, context);
  const std::string type = settings->text("rope_type", settings->text("type", "default"));
  // Early Phi-3 configs call LongRoPE "su" or "yarn".
  if (type == "longrope" || type == "su" || (type == "yarn" && settings->has("long_factor"))) {
    rope.original_context = original;
    read_long_rope(*settings, context, rope);
  } else if (type == "yarn") {
    rope.original_context = original;
    read_yarn(*settings, context, rope);
  } else if (type == "linear") {
    rope.factor = settings->number("factor");
  } else if (type == "llama3") {
    rope.divisors = llama3_divisors(rope, {settings->number("factor"), settings->number("low_freq_factor"),
                                           settings->number("high_freq_factor"), static_cast<double>(original)});
  } else if (type != "default") {
    fail("The model's RoPE type is {:?}. Caravan supports default, linear, llama3, yarn and longrope.",
         std::string_view(type));
  }
  return rope;
}

// A second one, where the family has it, is for the layers with a window.
std::vector<RopeSpec> read_ropes(const Config& config, const Family& family, int head_size, int context) {
  const std::optional<Config> scaling = config.object("rope_scaling");
  const std::optional<Config> parameters = config.object("rope_parameters");
  const auto read = [&](const std::optional<Config>& settings, const char* base_key) {
    return read_rope(config, settings, {head_size, config.number(base_key, kUsualRopeBase), family.pairing}, context);
  };
  if (!config.reads("rope_local_base_freq")) return {read(scaling ? scaling : parameters, "rope_theta")};
  const auto of_kind = [&](const char* kind) { return parameters ? parameters->object(kind) : std::nullopt; };
  return {read(scaling ? scaling : of_kind("full_attention"), "rope_theta"),
          read(of_kind("sliding_attention"), "rope_local_base_freq")};
}

void read_windows(const Config& config, const Family& family, ModelSpec& spec) {
  if (!config.switch_is_on("use_sliding_window", true) || config.setting("sliding_window", 0) == 0) return;
  const int window = config.size("sliding_window", kMostContext);
  const bool listed = config.reads("layer_types") && config.has("layer_types");
  const std::vector<std::string> kinds = listed ? config.texts("layer_types") : std::vector<std::string>();
  if (listed && kinds.size() != spec.layers.size()) {
    fail("In config.json, \"layer_types\" names {} layers, but the model has {}.", kinds.size(), spec.layers.size());
  }
  const int period = config.reads("sliding_window_pattern") ? config.size("sliding_window_pattern", kMostLayers)
                                                            : family.window_period;
  const double first = config.setting("max_window_layers", 0);
  for (int index = 0; index < std::ssize(spec.layers); ++index) {
    if (listed && kinds[index] != "sliding_attention" && kinds[index] != "full_attention") {
      fail("In config.json, \"layer_types\" holds {:?}, which Caravan does not run.", std::string_view(kinds[index]));
    }
    if (listed ? kinds[index] == "sliding_attention" : index >= first && has_window(index, period)) {
      give_window(spec, index, window);
    }
  }
}

void read_experts(const Config& config, ModelSpec& spec) {
  const ExpertSpec experts = {
      config.size(config.has("num_experts") ? "num_experts" : "num_local_experts", kMostExperts),
      config.size("num_experts_per_tok", kMostExperts), config.switch_is_on("norm_topk_prob", true)};
  const int step = config.reads("decoder_sparse_step") ? config.size("decoder_sparse_step", kMostLayers) : 1;
  const bool listed = config.reads("mlp_only_layers") && config.has("mlp_only_layers");
  const std::vector<float> dense = listed ? config.numbers("mlp_only_layers") : std::vector<float>();
  for (int index = 0; index < std::ssize(spec.layers); ++index) {
    if ((index + 1) % step != 0 || std::ranges::count(dense, static_cast<float>(index)) > 0) continue;
    spec.layers[index].experts = experts;
    if (config.reads("moe_intermediate_size")) {
      spec.layers[index].channels = config.size("moe_intermediate_size", kMostWidth);
    }
  }
}

LayerSpec read_layer(const Config& config, const Family& family, int width) {
  LayerSpec layer = usual_layer(family);
  layer.heads = config.size("num_attention_heads", kMostHeads);
  layer.kv_heads = config.size("num_key_value_heads", kMostHeads, layer.heads);
  layer.head_size = config.size("head_dim", kMostHeadSize, width / layer.heads);
  layer.channels = config.size("intermediate_size", kMostWidth);
  const float usual_scale = inverse_root(config.setting("query_pre_attn_scalar", layer.head_size));
  layer.attention_scale = static_cast<float>(config.setting("attention_multiplier", usual_scale));
  layer.attention_cap = static_cast<float>(config.setting("attn_logit_softcapping", 0));
  layer.output_bias = config.switch_is_on("attention_bias");
  layer.qkv_bias = layer.output_bias || family.qkv_bias;
  layer.feed_forward_bias = config.switch_is_on("mlp_bias");
  layer.fused_heads = layer.fused_gate = family.fused;
  return layer;
}

void refuse_other_tools_weights(const Config& config) {
  const std::optional<Config> settings = config.object("quantization_config");
  if (!settings && !config.has("quantization")) return;
  // MLX alone writes "quantization", and names no method.
  const std::string method = config.has("quantization") ? "MLX" : settings->text("quant_method", "another tool");
  fail(
      "This folder was quantized by {} (\"{}\" in config.json), whose weights Caravan cannot read. Use a GGUF file of "
      "the same model, or its 16-bit original.",
      printable(method), settings ? "quantization_config" : "quantization");
}

void refuse_other_designs(const Config& config, const Family& family) {
  const bool is_gelu = family.activation == Activation::gelu;
  const char* usual = is_gelu ? "gelu_pytorch_tanh" : "silu";
  const std::string activation = config.text(is_gelu ? "hidden_activation" : "hidden_act", usual);
  if (activation != usual && activation != (is_gelu ? "gelu_new" : "swish")) {
    fail("The model's activation is {:?}. For this family Caravan supports \"{}\".", std::string_view(activation),
         usual);
  }
  if (config.flag("use_bidirectional_attention")) {
    fail("The model is an encoder (\"use_bidirectional_attention\"), so it cannot write text.");
  }
}

}  // namespace

ModelSpec spec_from_config(const Json& json) {
  const Config outer(json, "config.json");
  const Family& family = family_named(outer.text("model_type"));
  refuse_other_tools_weights(outer);
  const std::optional<Config> text =
      family.text_only_name.empty() ? std::nullopt : outer.object("text_config", &family);
  const Config config = text.value_or(Config(json, "config.json", &family));
  refuse_other_designs(config, family);

  ModelSpec spec;
  spec.family = family.name;
  spec.width = config.size("hidden_size", kMostWidth);
  spec.vocabulary = config.size("vocab_size", kMostVocabulary);
  spec.trained_context = config.size("max_position_embeddings", kMostContext, 2048);
  spec.norm_epsilon = static_cast<float>(config.number("rms_norm_eps", 1e-6));
  spec.tied_output = config.flag("tie_word_embeddings");
  spec.embedding_scale =
      static_cast<float>(config.setting("embedding_multiplier", usual_embedding_scale(family, spec.width)));
  spec.residual_scale = static_cast<float>(config.setting("residual_multiplier", 1));
  spec.logit_divisor = static_cast<float>(config.setting("logits_scaling", 1));
  spec.logit_cap = static_cast<float>(config.setting("final_logit_softcapping", 0));

  spec.layers.assign(config.size("num_hidden_layers", kMostLayers), read_layer(config, family, spec.width));
  spec.ropes = read_ropes(config, family, spec.layers[0].head_size, spec.trained_context);
  read_windows(config, family, spec);
  if (family.has_experts()) read_experts(config, spec);
  extend_context(spec);
  validate(spec);
  return spec;
}

}  // namespace caravan
