// Which tensors a model has, and their names in GGUF and in transformers.

#include <string_view>

#include "base/error.h"
#include "model/family.h"
#include "model/tensors.h"

namespace caravan {
namespace {

using enum Axis;

struct Names {
  std::string_view gguf;
  std::string_view hugging_face;
};

// Adds the tensors of one layer, or with -1 of none.
class Lister {
 public:
  Lister(const ModelSpec& spec, int layer, std::string_view hugging_face_prefix, std::vector<TensorSpec>& tensors)
      : spec_(spec),
        layer_(layer),
        prefix_(layer < 0 ? "" : fmt::format("blk.{}.", layer)),
        hugging_face_prefix_(layer < 0 ? std::string(hugging_face_prefix)
                                       : fmt::format("{}{}.", hugging_face_prefix, layer)),
        tensors_(tensors) {}

  // The names are whole here, and lack ".weight" and ".bias" below.
  TensorSpec& add(Role role, Names names, Axis rows, Axis columns, std::string_view suffix = {}) {
    return tensors_.emplace_back(TensorSpec{role, layer_, fmt::format("{}{}{}", prefix_, names.gguf, suffix),
                                            fmt::format("{}{}{}", hugging_face_prefix_, names.hugging_face, suffix),
                                            rows, columns});
  }
  void vector(Role role, Names names, Axis axis) { add(role, names, none, axis); }
  void table(Role role, Names names, Axis rows, Axis columns) { add(role, names, rows, columns).is_table = true; }
  void stack(Role role, Names names, Axis rows, Axis columns) {
    add(role, names, rows, columns).experts = spec_.layers[layer_].experts.count;
  }

  void matrix(Role role, Names names, Axis rows, Axis columns) { add(role, names, rows, columns, ".weight"); }
  void norm(Role role, Names names, Axis axis = width) { add(role, names, none, axis, ".weight"); }
  void layer_norm(Role role, Role bias, Names names) {
    norm(role, names);
    add(bias, names, none, width, ".bias");
  }

  struct Part {
    Role weight;
    Role bias;
    Axis outputs;
  };
  // A matrix, and perhaps its bias, that holds these parts one after the other, or `together` outputs of each in turn.
  void linear(std::initializer_list<Part> parts, Names names, Axis inputs, bool has_bias, int together = 0) {
    const auto length = [&](const Part& part) {
      return together > 0 ? together : length_of(spec_, layer_, part.outputs);
    };
    int64_t before = 0;
    int64_t after = 0;
    for (const Part& part : parts) after += length(part);
    for (const Part& part : parts) {
      const auto place = [&](TensorSpec& tensor) {
        tensor.outputs_before = before;
        tensor.outputs_after = after;
        tensor.outputs_together = together;
      };
      after -= length(part);
      place(add(part.weight, names, part.outputs, inputs, ".weight"));
      if (has_bias) place(add(part.bias, names, none, part.outputs, ".bias"));
      before += length(part);
    }
  }

 private:
  const ModelSpec& spec_;
  int layer_;
  std::string prefix_;
  std::string hugging_face_prefix_;
  std::vector<TensorSpec>& tensors_;
};

constexpr Lister::Part kQuery = {Role::query, Role::query_bias, queries};
constexpr Lister::Part kKey = {Role::key, Role::key_bias, keys};
constexpr Lister::Part kValue = {Role::value, Role::value_bias, values};
constexpr Lister::Part kHeadGate = {Role::attention_gate, Role::attention_gate_bias, queries};
constexpr Lister::Part kMerge = {Role::attention_output, Role::attention_output_bias, width};
constexpr Lister::Part kGate = {Role::gate, Role::gate_bias, channels};
constexpr Lister::Part kUp = {Role::up, Role::up_bias, channels};
constexpr Lister::Part kDown = {Role::down, Role::down_bias, width};

void add_attention(const LayerSpec& layer, Lister& list) {
  constexpr Names kQueryNames = {"attn_q", "self_attn.q_proj"};
  if (layer.fused_heads) {
    list.linear({kQuery, kKey, kValue}, {"attn_qkv", "self_attn.qkv_proj"}, width, layer.qkv_bias);
  } else if (layer.gated_heads) {
    list.linear({kQuery, kHeadGate}, kQueryNames, width, layer.qkv_bias, layer.head_size);
  } else {
    list.linear({kQuery}, kQueryNames, width, layer.qkv_bias);
  }
  if (!layer.fused_heads && layer.has_cache()) {
    list.linear({kKey}, {"attn_k", "self_attn.k_proj"}, width, layer.qkv_bias);
    if (!layer.keys_are_values) list.linear({kValue}, {"attn_v", "self_attn.v_proj"}, width, layer.qkv_bias);
  }
  if (layer.head_norms) list.norm(Role::query_norm, {"attn_q_norm", "self_attn.q_norm"}, head);
  if (layer.head_norms && layer.has_cache()) list.norm(Role::key_norm, {"attn_k_norm", "self_attn.k_norm"}, head);
  if (layer.sinks) list.vector(Role::sinks, {"attn_sinks.weight", "self_attn.sinks"}, heads);
  list.linear({kMerge}, {"attn_output", "self_attn.o_proj"}, queries, layer.output_bias);
}

void add_delta_rule(Lister& list) {
  list.matrix(Role::delta_input, {"attn_qkv", "linear_attn.in_proj_qkv"}, delta_inputs, width);
  list.matrix(Role::attention_gate, {"attn_gate", "linear_attn.in_proj_z"}, delta_values, width);
  list.matrix(Role::delta_strength, {"ssm_beta", "linear_attn.in_proj_b"}, delta_heads, width);
  list.matrix(Role::delta_decay, {"ssm_alpha", "linear_attn.in_proj_a"}, delta_heads, width);
  list.table(Role::delta_taps, {"ssm_conv1d.weight", "linear_attn.conv1d.weight"}, delta_inputs, taps);
  list.vector(Role::delta_rate, {"ssm_a", "linear_attn.A_log"}, delta_heads);
  list.vector(Role::delta_decay_bias, {"ssm_dt.bias", "linear_attn.dt_bias"}, delta_heads);
  list.norm(Role::delta_norm, {"ssm_norm", "linear_attn.norm"}, delta_head);
  list.matrix(Role::attention_output, {"ssm_out", "linear_attn.out_proj"}, width, delta_values);
}

void add_shared_expert(const ExpertSpec& spec, Lister& list) {
  if (!spec.normed_apart) {
    list.matrix(Role::shared_weight, {"ffn_gate_inp_shexp", "mlp.shared_expert_gate"}, one, width);
    list.matrix(Role::shared_gate, {"ffn_gate_shexp", "mlp.shared_expert.gate_proj"}, shared_channels, width);
    list.matrix(Role::shared_up, {"ffn_up_shexp", "mlp.shared_expert.up_proj"}, shared_channels, width);
    list.matrix(Role::shared_down, {"ffn_down_shexp", "mlp.shared_expert.down_proj"}, width, shared_channels);
    return;
  }
  list.matrix(Role::shared_gate, {"ffn_gate", "mlp.gate_proj"}, shared_channels, width);
  list.matrix(Role::shared_up, {"ffn_up", "mlp.up_proj"}, shared_channels, width);
  list.matrix(Role::shared_down, {"ffn_down", "mlp.down_proj"}, width, shared_channels);
  list.norm(Role::shared_post_norm, {"post_ffw_norm_1", "post_feedforward_layernorm_1"});
  list.vector(Role::router_norm, {"ffn_gate_inp.scale", "router.scale"}, width);
  list.vector(Role::expert_scales, {"ffn_down_exps.scale", "router.per_expert_scale"}, experts);
  list.norm(Role::experts_norm, {"pre_ffw_norm_2", "pre_feedforward_layernorm_2"});
  list.norm(Role::experts_post_norm, {"post_ffw_norm_2", "post_feedforward_layernorm_2"});
}

void add_experts(const LayerSpec& layer, Lister& list) {
  list.linear({{Role::router, Role::router_bias, experts}}, {"ffn_gate_inp", "mlp.gate"}, width,
              layer.feed_forward_bias);
  list.stack(Role::gate, {"ffn_gate_exps.weight", "mlp.experts.gate_proj"}, channels, width);
  list.stack(Role::up, {"ffn_up_exps.weight", "mlp.experts.up_proj"}, channels, width);
  list.stack(Role::down, {"ffn_down_exps.weight", "mlp.experts.down_proj"}, width, channels);
  if (layer.feed_forward_bias) {
    list.table(Role::gate_bias, {"ffn_gate_exps.bias", "mlp.experts.gate_proj_bias"}, held_experts, channels);
    list.table(Role::up_bias, {"ffn_up_exps.bias", "mlp.experts.up_proj_bias"}, held_experts, channels);
    list.table(Role::down_bias, {"ffn_down_exps.bias", "mlp.experts.down_proj_bias"}, held_experts, width);
  }
  if (layer.experts.shared_channels > 0) add_shared_expert(layer.experts, list);
}

void add_feed_forward(const LayerSpec& layer, Lister& list) {
  if (layer.fused_gate) {
    list.linear({kGate, kUp}, {"ffn_up", "mlp.gate_up_proj"}, width, layer.feed_forward_bias);
  } else if (layer.lone_gate) {
    list.linear({kGate}, {"ffn_up", "mlp.up_proj"}, width, layer.feed_forward_bias);
  } else {
    list.linear({kGate}, {"ffn_gate", "mlp.gate_proj"}, width, layer.feed_forward_bias);
    list.linear({kUp}, {"ffn_up", "mlp.up_proj"}, width, layer.feed_forward_bias);
  }
  list.linear({kDown}, {"ffn_down", "mlp.down_proj"}, channels, layer.feed_forward_bias);
}

void add_decoder_layer(const ModelSpec& spec, const LayerSpec& layer, Lister& list) {
  list.norm(Role::attention_norm, {"attn_norm", "input_layernorm"});
  layer.is_recurrent() ? add_delta_rule(list) : add_attention(layer, list);
  if (layer.post_norms) list.norm(Role::attention_post_norm, {"post_attention_norm", "post_attention_layernorm"});
  list.norm(Role::feed_forward_norm, {family_named(spec.family).feed_forward_norm,
                                      layer.post_norms ? "pre_feedforward_layernorm" : "post_attention_layernorm"});
  layer.experts.count > 0 ? add_experts(layer, list) : add_feed_forward(layer, list);
  if (layer.post_norms) list.norm(Role::feed_forward_post_norm, {"post_ffw_norm", "post_feedforward_layernorm"});
  if (spec.layer_input_size > 0) {
    list.matrix(Role::layer_input_gate, {"inp_gate", "per_layer_input_gate"}, layer_input, width);
    list.matrix(Role::layer_input_output, {"proj", "per_layer_projection"}, width, layer_input);
    list.norm(Role::layer_input_norm, {"post_norm", "post_per_layer_input_norm"});
  }
  if (layer.scales_output) list.vector(Role::output_scale, {"layer_output_scale.weight", "layer_scalar"}, one);
}

void add_encoder_layer(const LayerSpec& layer, Lister& list) {
  add_attention(layer, list);
  list.layer_norm(Role::attention_sum_norm, Role::attention_sum_norm_bias,
                  {"attn_output_norm", "post_attention_layernorm"});
  add_feed_forward(layer, list);
  list.layer_norm(Role::feed_forward_sum_norm, Role::feed_forward_sum_norm_bias,
                  {"layer_output_norm", "post_mlp_layernorm"});
}

void add_embeddings(const ModelSpec& spec, Lister& list) {
  list.matrix(Role::embedding, {"token_embd", "embed_tokens"}, vocabulary, width);
  if (spec.layer_input_size > 0) {
    list.matrix(Role::layer_embedding, {"per_layer_token_embd", "embed_tokens_per_layer"}, vocabulary, layer_inputs);
    list.matrix(Role::layer_projection, {"per_layer_model_proj", "per_layer_model_projection"}, layer_inputs, width);
    list.norm(Role::layer_projection_norm, {"per_layer_proj_norm", "per_layer_projection_norm"}, layer_input);
  }
  if (!spec.is_encoder) return;
  if (spec.ropes.empty())
    list.matrix(Role::position_embedding, {"position_embd", "embeddings.position_embeddings"}, positions, width);
  if (spec.token_types > 0)
    list.table(Role::type_embedding, {"token_types.weight", "embeddings.token_type_embeddings.weight"}, token_types,
               width);
  list.layer_norm(Role::embedding_norm, Role::embedding_norm_bias, {"token_embd_norm", "embeddings.LayerNorm"});
}

}  // namespace

std::vector<TensorSpec> tensor_specs(const ModelSpec& spec) {
  std::vector<TensorSpec> tensors;
  Lister outside(spec, -1, "model.", tensors);
  add_embeddings(spec, outside);
  for (int layer = 0; layer < std::ssize(spec.layers); ++layer) {
    Lister list(spec, layer, "model.layers.", tensors);
    spec.is_encoder ? add_encoder_layer(spec.layers[layer], list) : add_decoder_layer(spec, spec.layers[layer], list);
  }
  if (spec.is_encoder) return tensors;
  outside.norm(Role::output_norm, {"output_norm", "norm"});
  if (!spec.tied_output) Lister(spec, -1, "", tensors).matrix(Role::output, {"output", "lm_head"}, vocabulary, width);
  return tensors;
}

}  // namespace caravan
