#include "model/families.h"
#include "model/gguf_keys.h"
#include "model/sources.h"
#include "model/tensors.h"
#include "model/usual.h"

namespace caravan {
namespace {

// Empty if the file has no such tensor.
std::vector<float> read_divisors(const TensorSource& source, const char* name, const RopeSpec& rope) {
  const auto found = source.tensors().find(name);
  if (found == source.tensors().end()) return {};
  if (found->second.shape != std::vector<int64_t>{rope.size / 2}) {
    fail("The tensor {} must hold {} values, one for each pair in a head.", name, rope.size / 2);
  }
  return read_floats(source, name);
}

void read_scaling(const Keys& keys, const Family& family, const TensorSource& source, int context, RopeSpec& rope) {
  const std::string type = keys.metadata.text(keys["rope.scaling.type"]).value_or("linear");
  if (type != "none" && type != "linear" && type != "yarn" && type != "longrope") {
    fail("The model's RoPE type is {:?}. Caravan supports none, linear, yarn, longrope and Llama 3's.",
         std::string_view(type));
  }
  if (type != "none") rope.factor = keys.scale("rope.scaling.factor", keys.scale("rope.scale_linear", 1));
  rope.magnitude = keys.scale("rope.scaling.attn_factor", 1);
  rope.long_divisors = read_divisors(source, kLongDivisors, rope);
  rope.divisors = read_divisors(source, rope.long_divisors.empty() ? kRopeDivisors : kShortDivisors, rope);
  if (type == "yarn" || !rope.long_divisors.empty()) {
    rope.original_context = keys.size("rope.scaling.original_context_length", kMostContext, context);
  }
  if (type != "yarn") return;
  rope.yarn = {keys.real("rope.scaling.yarn_beta_fast", Yarn().fast),
               keys.real("rope.scaling.yarn_beta_slow", Yarn().slow),
               keys.flag("rope.scaling.yarn_truncate", usually_truncates_yarn(family))};
  rope.magnitude *= static_cast<float>(yarn_magnitude(rope.factor));
}

std::vector<RopeSpec> read_ropes(const Keys& keys, const Family& family, const TensorSource& source,
                                 const ModelSpec& spec) {
  const double share = family.default_of("partial_rotary_factor").value_or(1);
  const int size =
      keys.size("rope.dimension_count", kMostHeadSize, static_cast<int>(layer_with_rope(spec, 0).head_size * share));
  const double base = keys.real("rope.freq_base", family.default_of("rope_theta").value_or(kUsualRopeBase));
  std::vector<RopeSpec> ropes = {{size, base, family.pairing}};
  read_scaling(keys, family, source, spec.trained_context, ropes[0]);
  if (const std::optional<double> local_base = family.default_of("rope_local_base_freq")) {
    const int usual_size = family.has_two_head_sizes() ? layer_with_rope(spec, 1).head_size : size;
    ropes.push_back({keys.size("rope.dimension_count_swa", kMostHeadSize, usual_size),
                     keys.real("rope.freq_base_swa", local_base), family.pairing});
  }
  return ropes;
}

void read_windows(const Keys& keys, const Family& family, ModelSpec& spec) {
  // A family with a period of its own had files before there was a key.
  const auto usual = static_cast<int64_t>(family.window_period == 0 ? 0 : *family.default_of("sliding_window"));
  if (keys.metadata.integer(keys["attention.sliding_window"]).value_or(usual) == 0) return;
  const int window = keys.size("attention.sliding_window", kMostContext, usual);

  // Either a period, or a flag for each layer.
  constexpr std::string_view kPattern = "attention.sliding_window_pattern";
  const auto pattern = keys.metadata.values.find(keys[kPattern]);
  const auto* flags = keys.has(kPattern) ? std::get_if<std::vector<int64_t>>(&pattern->second) : nullptr;
  if (flags != nullptr && flags->size() != spec.layers.size()) {
    fail("The key {} names {} layers, but the model has {}.", keys[kPattern], flags->size(), spec.layers.size());
  }
  const int period = keys.has(kPattern) && flags == nullptr ? keys.size(kPattern, kMostLayers) : family.window_period;
  for (int index = 0; index < std::ssize(spec.layers); ++index) {
    if (flags != nullptr ? (*flags)[index] == 0 : !has_window(index, period)) continue;
    LayerSpec& layer = spec.layers[index];
    give_window(layer, family, window);
    layer.head_size = keys.size("attention.key_length_swa", kMostHeadSize, layer.head_size);
  }
}

// A layer's tensors themselves say of what kind it is, which biases it has, how it is fused and whether it has experts.
struct StoredLayer {
  const TensorTable& tensors;
  int index;

  bool holds(std::string_view name) const { return tensors.contains(fmt::format("blk.{}.{}", index, name)); }
};

LayerSpec read_attention(const Keys& keys, const Family& family, const StoredLayer& stored, int width) {
  LayerSpec layer = usual_layer(family);
  layer.heads = keys.size_in(stored.index, "attention.head_count", kMostHeads);
  layer.kv_heads = keys.size_in(stored.index, "attention.head_count_kv", kMostHeads, layer.heads);
  layer.head_size = keys.size("attention.key_length", kMostHeadSize, width / layer.heads);
  if (const std::optional<double> cap = family.default_of("attn_logit_softcapping")) {
    layer.attention_cap = static_cast<float>(keys.real("attn_logit_softcapping", cap));
  }
  const bool is_fused = stored.holds("attn_qkv.weight");
  layer.fused_heads = is_fused && !layer.gated_heads;  // else `arranged` takes it apart
  layer.keys_are_values = family.setting("attention_k_eq_v") != nullptr && !is_fused && !stored.holds("attn_v.weight");
  layer.qkv_bias = family.qkv_bias || stored.holds("attn_q.bias") || stored.holds("attn_qkv.bias");
  layer.output_bias = stored.holds("attn_output.bias");
  layer.scales_output = family.scales_output && stored.holds("layer_output_scale.weight");
  return layer;
}

// GGUF keeps its sizes under the keys of Mamba.
LayerSpec read_delta_rule(const Keys& keys) {
  if (!keys.flag("ssm.v_head_reordered", true)) {
    fail("The file keeps its value heads in an order that Caravan does not read ({} is false). Use another conversion.",
         keys["ssm.v_head_reordered"]);
  }
  const int value_heads = keys.size("ssm.time_step_rank", kMostHeads);
  return delta_rule_layer(keys.size("ssm.group_count", kMostHeads), keys.size("ssm.state_size", kMostHeadSize),
                          value_heads, keys.size("ssm.inner_size", kMostWidth) / value_heads,
                          keys.size("ssm.conv_kernel", kChunkTokens));
}

void read_feed_forward(const Keys& keys, const Family& family, const StoredLayer& stored, LayerSpec& layer) {
  const auto channels = [&](std::string_view key) {
    return keys.size_in(stored.index, keys.has(key) ? key : "feed_forward_length", kMostWidth);
  };
  layer.fused_gate = family.fused && !stored.holds("ffn_gate.weight");
  layer.feed_forward_bias = stored.holds("ffn_up.bias") || family.interleaves_experts;
  if (family.has_experts() && !stored.holds("ffn_down.weight")) {
    const bool shares = family.setting("shared_expert_intermediate_size") != nullptr;
    layer.experts = {keys.size("expert_count", kMostExperts), keys.size("expert_used_count", kMostExperts),
                     keys.flag("expert_weights_norm", true),
                     shares ? channels("expert_shared_feed_forward_length") : 0};
  }
  layer.channels = channels(layer.experts.count > 0 ? "expert_feed_forward_length" : "feed_forward_length");
  if (family.setting("enable_moe_block") != nullptr && stored.holds("ffn_gate_inp.weight")) {
    add_experts_beside(layer, keys.size("expert_count", kMostExperts), keys.size("expert_used_count", kMostExperts),
                       channels("expert_feed_forward_length"));
  }
}

LayerSpec read_layer(const Keys& keys, const Family& family, const TensorTable& tensors, int width, int index) {
  const StoredLayer stored{tensors, index};
  const bool is_recurrent = family.has_delta_rule() && stored.holds("ssm_out.weight");
  LayerSpec layer = is_recurrent ? read_delta_rule(keys) : read_attention(keys, family, stored, width);
  read_feed_forward(keys, family, stored, layer);
  return layer;
}

// Ollama's own converter left out Gemma 3's epsilon and RoPE scaling, named the bases in its own way, and gave the
// logits a cap that the model does not have.
Metadata with_ollama_gemma3_mended(const Metadata& metadata) {
  Metadata mended;
  for (const auto& entry : metadata.values) {
    if (entry.first.starts_with("gemma3.") && entry.first != "gemma3.final_logit_softcapping") {
      mended.values.insert(entry);
    }
  }
  const auto rename = [&](const char* from, const char* to) {
    if (const std::optional<double> value = metadata.real(from)) mended.values.emplace(to, *value);
  };
  rename("gemma3.rope.global.freq_base", "gemma3.rope.freq_base");
  rename("gemma3.rope.local.freq_base", "gemma3.rope.freq_base_swa");
  mended.values.emplace("gemma3.attention.layer_norm_rms_epsilon", 1e-6);
  // The sizes that have a vision tower are those that scale.
  if (metadata.values.contains("gemma3.vision.block_count")) mended.values.emplace("gemma3.rope.scaling.factor", 8.0);
  return mended;
}

ModelSpec read_spec(const Keys& keys, const Family& family, const TensorSource& source) {
  const TensorTable& tensors = source.tensors();
  const int vocabulary = vocabulary_in(tensors);
  // Granite uses this key to turn RoPE off, and other families only to inform.
  if (family.setting("attention_multiplier") != nullptr && !keys.flag("rope.scaling.finetuned", true)) {
    fail("The model has no RoPE ({} is false), which Caravan does not support.", keys["rope.scaling.finetuned"]);
  }

  ModelSpec spec;
  spec.family = family.name;
  spec.width = keys.size("embedding_length", kMostWidth);
  spec.vocabulary = vocabulary;
  spec.trained_context = keys.size("context_length", kMostContext);
  spec.norm_epsilon = static_cast<float>(keys.real("attention.layer_norm_rms_epsilon"));
  spec.tied_output = !tensors.contains("output.weight");
  spec.embedding_scale = keys.scale("embedding_scale", usual_embedding_scale(family, spec.width));
  spec.residual_scale = keys.scale("residual_scale", 1);
  spec.logit_divisor = keys.scale("logit_scale", 1);
  spec.logit_cap = static_cast<float>(
      keys.real("final_logit_softcapping", family.default_of("final_logit_softcapping").value_or(0)));

  if (family.setting("hidden_size_per_layer_input") != nullptr && keys.count("embedding_length_per_layer_input") != 0) {
    spec.layer_input_size = keys.size("embedding_length_per_layer_input", kMostHeadSize);
  }

  // The count includes layers that only guess further tokens.
  const int blocks = keys.size("block_count", kMostLayers);
  const int layers = checked_size(
      "number of layers", blocks - std::clamp<int64_t>(keys.count("nextn_predict_layers"), 0, blocks), kMostLayers);
  for (int index = 0; index < layers; ++index) {
    spec.layers.push_back(read_layer(keys, family, tensors, spec.width, index));
  }
  const float attention_scale = keys.scale("attention.scale", usual_attention_scale(family, spec));
  for (LayerSpec& layer : spec.layers) layer.attention_scale = attention_scale;
  read_windows(keys, family, spec);
  if (family.has_two_head_sizes()) share_caches(spec, keys.count("attention.shared_kv_layers"));
  spec.ropes = read_ropes(keys, family, source, spec);
  extend_context(spec);
  validate(spec);
  return spec;
}

}  // namespace

ModelSpec spec_from_gguf(const Metadata& metadata, const TensorSource& source) {
  const std::optional<std::string> architecture = metadata.text("general.architecture");
  if (!architecture) fail("The GGUF file names no architecture (general.architecture), so it is not a model.");
  const Family& family =
      family_of_architecture(*architecture, metadata.integer(*architecture + ".expert_count").value_or(0) > 0);
  if (metadata.text("general.type").value_or("model") == "adapter") {
    fail("The GGUF file is an adapter (LoRA), not a whole model. Merge it into its base model first.");
  }
  if (metadata.values.contains("prism.hadamard.version")) {
    fail("The file's matrices are rotated (prism.hadamard), which Caravan does not undo. Use another conversion.");
  }
  if (metadata.values.contains("gemma3.vision.block_count") ||
      metadata.values.contains("gemma3.rope.global.freq_base")) {
    return read_spec(Keys(with_ollama_gemma3_mended(metadata), family.architecture), family, source);
  }
  return read_spec(Keys(metadata, family.architecture), family, source);
}

}  // namespace caravan
