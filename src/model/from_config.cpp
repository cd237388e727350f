#include <algorithm>
#include <charconv>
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

// The frequencies are those of the whole head, but only its first pairs turn.
void read_proportional(const Config& settings, double share, RopeSpec& rope) {
  constexpr float kStill = 1e30F;  // as GGUF files have it
  rope.factor = settings.number("factor", 1);
  rope.divisors.assign(rope.size / 2, kStill);
  std::fill_n(rope.divisors.begin(), static_cast<int>(share * rope.size / 2), 1.0F);
}

// `rope` holds the defaults. `settings` is the object that describes the scaling, if there is one.
RopeSpec read_rope(const Config& config, const std::optional<Config>& settings, RopeSpec rope, int context) {
  const double outer_share = config.number("partial_rotary_factor", 1);
  const double share = settings ? settings->number("partial_rotary_factor", outer_share) : outer_share;
  const std::string type = settings ? settings->text("rope_type", settings->text("type", "default")) : "default";
  const bool is_proportional = type == "proportional";
  if (share != 1 && (!(is_proportional || config.reads("partial_rotary_factor")) || !(share > 0 && share < 1))) {
    fail("The model's \"partial_rotary_factor\" is {}, which its family does not support.", share);
  }
  if (!is_proportional) rope.size = static_cast<int>(rope.size * share);
  if (!settings) return rope;

  rope.base = settings->number("rope_theta", rope.base);
  constexpr const char* kOriginal = "original_max_position_embeddings";
  const int original =
      (config.has(kOriginal) || config.reads(kOriginal) ? config : *settings).size(kOriginal, kMostContext, context);
  // Early Phi-3 configs call LongRoPE "su" or "yarn".
  if (type == "longrope" || type == "su" || (type == "yarn" && settings->has("long_factor"))) {
    rope.original_context = original;
    read_long_rope(*settings, context, rope);
  } else if (type == "yarn") {
    rope.original_context = original;
    read_yarn(*settings, context, rope);
  } else if (is_proportional) {
    read_proportional(*settings, share, rope);
  } else if (type == "linear") {
    rope.factor = settings->number("factor");
  } else if (type == "llama3") {
    rope.divisors = llama3_divisors(rope, {settings->number("factor"), settings->number("low_freq_factor"),
                                           settings->number("high_freq_factor"), static_cast<double>(original)});
  } else if (type != "default") {
    fail("The model's RoPE type is {:?}. Caravan supports default, linear, llama3, yarn, longrope and proportional.",
         std::string_view(type));
  }
  return rope;
}

// A second one, where the family has it, is for the layers with a window.
std::vector<RopeSpec> read_ropes(const Config& config, const Family& family, const ModelSpec& spec) {
  const std::optional<Config> scaling = config.object("rope_scaling");
  std::optional<Config> parameters = config.object("rope_parameters");
  if (!parameters && !family.usual_rope.empty()) parameters = Config::parsed(family.usual_rope);
  const auto read = [&](int index, const std::optional<Config>& settings, const char* base_key) {
    const RopeSpec plain = {layer_with_rope(spec, index).head_size, config.number(base_key, kUsualRopeBase),
                            family.pairing};
    return read_rope(config, settings, plain, spec.trained_context);
  };
  if (!family.has_local_rope()) return {read(0, scaling ? scaling : parameters, "rope_theta")};
  const auto of_kind = [&](const char* kind) { return parameters ? parameters->object(kind) : std::nullopt; };
  return {read(0, scaling ? scaling : of_kind("full_attention"), "rope_theta"),
          read(1, of_kind("sliding_attention"), "rope_local_base_freq")};
}

// For each layer, whether it is of this kind and not full attention. Empty if config.json has no list.
std::vector<bool> layers_listed_as(const Config& config, std::string_view kind, size_t layers) {
  if (!config.reads("layer_types") || !config.has("layer_types")) return {};
  std::vector<bool> flags;
  for (const std::string& listed : config.texts("layer_types")) {
    if (listed != kind && listed != "full_attention") {
      fail("In config.json, \"layer_types\" holds {:?}, which Caravan does not run in this family.",
           std::string_view(listed));
    }
    flags.push_back(listed == kind);
  }
  if (flags.size() != layers) {
    fail("In config.json, \"layer_types\" names {} layers, but the model has {}.", flags.size(), layers);
  }
  return flags;
}

void read_windows(const Config& config, const Family& family, ModelSpec& spec) {
  if (!config.switch_is_on("use_sliding_window", true) || config.setting("sliding_window", 0) == 0) return;
  const int window = config.size("sliding_window", kMostContext);
  const std::vector<bool> listed = layers_listed_as(config, "sliding_attention", spec.layers.size());
  const int period = config.reads("sliding_window_pattern") ? config.size("sliding_window_pattern", kMostLayers)
                                                            : family.window_period;
  const double first = config.setting("max_window_layers", 0);
  for (int index = 0; index < std::ssize(spec.layers) - (family.ends_without_window ? 1 : 0); ++index) {
    if (listed.empty() ? index >= first && has_window(index, period) : listed[index]) {
      give_window(spec.layers[index], family, window);
    }
  }
}

void read_delta_rules(const Config& config, ModelSpec& spec) {
  LayerSpec recurrent = delta_rule_layer(
      config.size("linear_num_key_heads", kMostHeads), config.size("linear_key_head_dim", kMostHeadSize),
      config.size("linear_num_value_heads", kMostHeads), config.size("linear_value_head_dim", kMostHeadSize),
      config.size("linear_conv_kernel_dim", kChunkTokens));
  recurrent.channels = spec.layers[0].channels;
  const std::vector<bool> listed = layers_listed_as(config, "linear_attention", spec.layers.size());
  const int period = config.size("full_attention_interval", kMostLayers);
  for (int index = 0; index < std::ssize(spec.layers); ++index) {
    if (listed.empty() ? (index + 1) % period != 0 : listed[index]) spec.layers[index] = recurrent;
  }
}

// Its keys are layers' numbers, perhaps with leading zeros.
void read_layer_overrides(const Config& overrides, ModelSpec& spec) {
  for (const std::string& number : overrides.keys()) {
    size_t index = spec.layers.size();
    const char* end = number.data() + number.size();
    if (std::from_chars(number.data(), end, index).ptr != end || index >= spec.layers.size()) {
      fail("In config.json, \"per_layer_config\" names the layer {:?}, which the model lacks.",
           std::string_view(number));
    }
    const std::optional<Config> own = overrides.object(number.c_str());
    if (!own) continue;
    for (const std::string& key : own->keys()) {
      if (key == "head_dim" || key == "num_key_value_heads") continue;
      fail("In config.json, \"per_layer_config\" sets {:?}, which Caravan cannot vary by layer.",
           std::string_view(key));
    }
    LayerSpec& layer = spec.layers[index];
    layer.head_size = own->size("head_dim", kMostHeadSize, layer.head_size);
    layer.kv_heads = own->size("num_key_value_heads", kMostHeads, layer.kv_heads);
  }
}

void read_global_heads(const Config& config, ModelSpec& spec) {
  if (const std::optional<Config> overrides = config.object("per_layer_config")) read_layer_overrides(*overrides, spec);
  for (LayerSpec& layer : spec.layers) {
    if (layer.window > 0) continue;
    layer.keys_are_values = config.flag("attention_k_eq_v");
    if (config.has("per_layer_config")) continue;
    layer.head_size = config.size("global_head_dim", kMostHeadSize, layer.head_size);
    if (layer.keys_are_values) layer.kv_heads = config.size("num_global_key_value_heads", kMostHeads, layer.kv_heads);
  }
  for (const LayerSpec& layer : spec.layers) {
    if (layer.head_size == layer_with_rope(spec, layer.rope).head_size) continue;
    fail("In config.json, \"per_layer_config\" gives layers of one kind heads of different sizes.");
  }
}

void read_shared_caches(const Config& config, ModelSpec& spec) {
  share_caches(spec, config.integer("num_kv_shared_layers", 0));
  for (LayerSpec& layer : spec.layers) {
    if (!layer.has_cache() && config.flag("use_double_wide_mlp")) layer.channels *= 2;
  }
}

void read_experts_beside(const Config& config, ModelSpec& spec) {
  for (LayerSpec& layer : spec.layers) {
    add_experts_beside(layer, config.size("num_experts", kMostExperts), config.size("top_k_experts", kMostExperts),
                       config.size("moe_intermediate_size", kMostWidth));
  }
}

void read_experts(const Config& config, ModelSpec& spec) {
  constexpr const char* kShared = "shared_expert_intermediate_size";
  const ExpertSpec experts = {
      config.size(config.has("num_experts") ? "num_experts" : "num_local_experts", kMostExperts),
      config.size("num_experts_per_tok", kMostExperts), config.switch_is_on("norm_topk_prob", true),
      config.reads(kShared) ? config.size(kShared, kMostWidth) : 0};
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
  const float usual_scale =
      family.unscaled_scores ? 1 : inverse_root(config.setting("query_pre_attn_scalar", layer.head_size));
  layer.attention_scale = static_cast<float>(config.setting("attention_multiplier", usual_scale));
  layer.attention_cap = static_cast<float>(config.setting("attn_logit_softcapping", 0));
  layer.output_bias = config.switch_is_on("attention_bias");
  layer.qkv_bias = layer.output_bias || family.qkv_bias;
  layer.feed_forward_bias = config.switch_is_on("mlp_bias") || family.interleaves_experts;
  layer.fused_heads = layer.fused_gate = family.fused;
  return layer;
}

void refuse_other_tools_weights(const Config& config, const Family& family) {
  const std::optional<Config> settings = config.object("quantization_config");
  if (!settings && !config.has("quantization")) return;
  // MLX alone writes "quantization", and names no method.
  const std::string method = config.has("quantization") ? "MLX" : settings->text("quant_method", "another tool");
  if (method == "mxfp4" && family.interleaves_experts) return;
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
  if (family.activation == Activation::clamped_silu) {
    for (const auto& [key, fixed] : {std::pair("swiglu_alpha", kClampedSlope), {"swiglu_limit", kClampedLimit}}) {
      if (static_cast<float>(config.number(key, fixed)) == fixed) continue;
      fail("The model's \"{}\" is {}, and Caravan supports only {}.", key, config.number(key), fixed);
    }
  }
  // Where it is a word, "vision" leaves text causal.
  constexpr const char* kBothWays = "use_bidirectional_attention";
  if (config.reads(kBothWays) ? config.text(kBothWays, "vision") != "vision" : config.flag(kBothWays)) {
    fail("The model is an encoder (\"use_bidirectional_attention\"), so it cannot write text.");
  }
}

}  // namespace

ModelSpec spec_from_config(const Json& json) {
  const Config outer(json, "config.json");
  const Family& family = family_named(outer.text("model_type"));
  refuse_other_tools_weights(outer, family);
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
  spec.tied_output = config.flag("tie_word_embeddings") || outer.flag("tie_word_embeddings");
  spec.embedding_scale =
      static_cast<float>(config.setting("embedding_multiplier", usual_embedding_scale(family, spec.width)));
  spec.residual_scale = static_cast<float>(config.setting("residual_multiplier", 1));
  spec.logit_divisor = static_cast<float>(config.setting("logits_scaling", 1));
  spec.logit_cap = static_cast<float>(config.setting("final_logit_softcapping", 0));

  spec.layers.assign(config.size("num_hidden_layers", kMostLayers), read_layer(config, family, spec.width));
  if (config.setting("hidden_size_per_layer_input", 0) != 0) {
    spec.layer_input_size = config.size("hidden_size_per_layer_input", kMostHeadSize);
  }
  read_windows(config, family, spec);
  if (family.has_delta_rule()) read_delta_rules(config, spec);
  if (family.has_two_head_sizes()) {
    read_global_heads(config, spec);
    read_shared_caches(config, spec);
  }
  if (family.has_experts()) read_experts(config, spec);
  if (config.switch_is_on("enable_moe_block")) read_experts_beside(config, spec);
  spec.ropes = read_ropes(config, family, spec);
  extend_context(spec);
  validate(spec);
  return spec;
}

}  // namespace caravan
