#include "model/family.h"

#include <algorithm>
#include <string>

#include "base/error.h"

namespace caravan {
namespace {

constexpr std::nullopt_t kOff = std::nullopt;

std::vector<Setting> joined(std::vector<Setting> shared, const std::vector<Setting>& more) {
  shared.insert(shared.end(), more.begin(), more.end());
  return shared;
}

Family qwen3_5(Family family) {
  family.settings = joined(family.settings, {{"vocab_size", 248320},
                                             {"max_position_embeddings", 32768},
                                             {"head_dim", 256},
                                             {"partial_rotary_factor", 0.25},
                                             {"attention_bias", 0},
                                             {"layer_types", kOff},
                                             {"full_attention_interval", 4},
                                             {"linear_conv_kernel_dim", 4},
                                             {"linear_key_head_dim", 128},
                                             {"linear_value_head_dim", 128},
                                             {"linear_num_key_heads", 16},
                                             {"linear_num_value_heads", 32}});
  family.head_norms = family.norms_less_one = family.gated_heads = true;
  family.feed_forward_norm = "post_attention_norm";
  return family;
}

Family gemma4(Family family) {
  family.architecture = "gemma4";
  family.settings = joined(family.settings, {{"vocab_size", 262144},
                                             {"num_attention_heads", 8},
                                             {"num_key_value_heads", 4},
                                             {"head_dim", 256},
                                             {"global_head_dim", 512},
                                             {"tie_word_embeddings", 1},
                                             {"attention_bias", 0},
                                             {"layer_types", kOff},
                                             {"rope_theta", 1e6},
                                             {"rope_local_base_freq", 1e4},
                                             {"final_logit_softcapping", kOff},
                                             {"use_bidirectional_attention", kOff},
                                             {"attention_k_eq_v", 0},
                                             {"num_kv_shared_layers", 0},
                                             {"use_double_wide_mlp", 0}});
  family.activation = Activation::gelu;
  family.head_norms = family.post_norms = family.scales_embedding = true;
  family.value_norm = family.scales_output = family.unscaled_scores = family.ends_without_window = true;
  family.window_period = 6;
  family.usual_rope = R"({"full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25}})";
  return family;
}

// Of several families with one GGUF architecture, the first stands for them all.
std::vector<Family> make_families() {
  const std::vector<Setting> qwen = {
      {"max_position_embeddings", 32768}, {"use_sliding_window", 0}, {"sliding_window", 4096}};
  const std::vector<Setting> granite = {{"attention_bias", 0},
                                        {"embedding_multiplier", 1},
                                        {"residual_multiplier", 1},
                                        {"attention_multiplier", 1},
                                        {"logits_scaling", 1}};
  const std::vector<Setting> gemma = {{"num_attention_heads", 8},     {"num_key_value_heads", 4}, {"head_dim", 256},
                                      {"query_pre_attn_scalar", 256}, {"tie_word_embeddings", 1}, {"attention_bias", 0},
                                      {"sliding_window", 4096},       {"layer_types", kOff}};
  return {
      {.name = "llama",
       .architecture = "llama",
       .settings = {{"attention_bias", 0}, {"mlp_bias", 0}},
       .pairing = Pairing::neighbours},
      {.name = "mistral",
       .architecture = "llama",
       .settings = {{"max_position_embeddings", 131072},
                    {"num_key_value_heads", 8},
                    {"sliding_window", 4096},
                    {"layer_types", kOff}},
       .pairing = Pairing::neighbours},
      {.name = "ministral",
       .architecture = "llama",
       .settings = {{"max_position_embeddings", 131072}, {"sliding_window", 4096}, {"layer_types", kOff}},
       .pairing = Pairing::neighbours},
      {.name = "mixtral",
       .architecture = "llama",
       .settings = {{"max_position_embeddings", 131072},
                    {"num_key_value_heads", 8},
                    {"rms_norm_eps", 1e-5},
                    {"rope_theta", 1e6},
                    {"sliding_window", kOff},
                    {"num_local_experts", 8},
                    {"num_experts_per_tok", 2}},
       .pairing = Pairing::neighbours},
      {.name = "qwen2",
       .architecture = "qwen2",
       .settings = joined(qwen, {{"max_window_layers", 28}, {"layer_types", kOff}}),
       .qkv_bias = true},
      {.name = "qwen3",
       .architecture = "qwen3",
       .settings =
           joined(qwen, {{"max_window_layers", 28}, {"layer_types", kOff}, {"head_dim", 128}, {"attention_bias", 0}}),
       .head_norms = true},
      {.name = "qwen3_moe",
       .architecture = "qwen3moe",
       .settings = joined(qwen, {{"attention_bias", 0},
                                 {"num_local_experts", 128},
                                 {"num_experts_per_tok", 8},
                                 {"moe_intermediate_size", 768},
                                 {"norm_topk_prob", 0},
                                 {"decoder_sparse_step", 1},
                                 {"mlp_only_layers", kOff}}),
       .head_norms = true},
      qwen3_5({.name = "qwen3_5",
               .architecture = "qwen35",
               .settings = {{"num_key_value_heads", 4}},
               .text_only_name = "qwen3_5_text"}),
      qwen3_5({.name = "qwen3_5_moe",
               .architecture = "qwen35moe",
               .settings = {{"num_key_value_heads", 2},
                            {"intermediate_size", 512},  // of no layer, so its configs leave it out
                            {"num_local_experts", 256},
                            {"num_experts_per_tok", 8},
                            {"moe_intermediate_size", 512},
                            {"shared_expert_intermediate_size", 512}},
               .text_only_name = "qwen3_5_moe_text"}),
      {.name = "granite",
       .architecture = "granite",
       .settings = joined(granite, {{"mlp_bias", 0}}),
       .pairing = Pairing::neighbours},
      {.name = "granitemoe",
       .architecture = "granitemoe",
       .settings = joined(granite, {{"num_local_experts", 8}, {"num_experts_per_tok", 2}}),
       .pairing = Pairing::neighbours},
      {.name = "phi3",
       .architecture = "phi3",
       .settings = {{"max_position_embeddings", 4096},
                    {"original_max_position_embeddings", 4096},
                    {"rms_norm_eps", 1e-5},
                    {"partial_rotary_factor", 1},
                    {"sliding_window", kOff}},
       .fused = true},
      {.name = "gemma2",
       .architecture = "gemma2",
       .settings = joined(gemma, {{"vocab_size", 256000},
                                  {"max_position_embeddings", 8192},
                                  {"attn_logit_softcapping", 50},
                                  {"final_logit_softcapping", 30}}),
       .activation = Activation::gelu,
       .post_norms = true,
       .norms_less_one = true,
       .scales_embedding = true,
       .window_period = 2,
       .layers_of_odd_scale = 46},
      {.name = "gemma3",
       .architecture = "gemma3",
       .settings = joined(gemma, {{"vocab_size", 262208},
                                  {"max_position_embeddings", 131072},
                                  {"rope_theta", 1e6},
                                  {"rope_local_base_freq", 1e4},
                                  {"sliding_window_pattern", 6},
                                  {"final_logit_softcapping", kOff}}),
       .activation = Activation::gelu,
       .head_norms = true,
       .post_norms = true,
       .norms_less_one = true,
       .scales_embedding = true,
       .window_period = 6,
       .layers_of_odd_scale = 62,
       .text_only_name = "gemma3_text"},
      gemma4({.name = "gemma4",
              .settings = {{"max_position_embeddings", 131072},
                           {"sliding_window", 512},
                           {"hidden_size_per_layer_input", 256},
                           {"enable_moe_block", 0}},
              .text_only_name = "gemma4_text"}),
      gemma4({.name = "gemma4_unified",
              .settings = {{"max_position_embeddings", 262144}, {"sliding_window", 1024}},
              .text_only_name = "gemma4_unified_text"}),
      {.name = "gpt_oss",
       .architecture = "gpt-oss",
       .settings = {{"max_position_embeddings", 131072},
                    {"num_key_value_heads", 8},
                    {"head_dim", 64},
                    {"rms_norm_eps", 1e-5},
                    {"rope_theta", 150000},
                    {"truncate", 0},  // its GGUF files were published before there was a key
                    {"attention_bias", 1},
                    {"sliding_window", 128},
                    {"layer_types", kOff},
                    {"num_local_experts", 128},
                    {"num_experts_per_tok", 4}},
       .activation = Activation::clamped_silu,
       .window_period = 2,
       .feed_forward_norm = "post_attention_norm",
       .usual_rope =
           R"({"rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096})",
       .sinks = true,
       .interleaves_experts = true},
  };
}

const std::vector<Family>& families() {
  static const std::vector<Family> kFamilies = make_families();
  return kFamilies;
}

// Models that people bring and Caravan cannot run, by the start of their model_type or GGUF architecture.
struct Refusal {
  std::string_view prefix;
  std::string_view what;
  std::string_view nearest;
};

constexpr std::string_view kOtherEncoder = "a kind of encoder that Caravan lacks";

constexpr Refusal kRefusals[] = {
    {"llava", "LLaVA, which reads images", "llama3.1:8b or gemma3:4b, for text"},
    {"mllama", "Llama 3.2 Vision, which reads images", "llama3.1:8b, the text model that it is built on"},
    {"clip", "the image encoder (mmproj) that goes with a model", "the larger GGUF file beside it, for text"},
    {"llama4", "Llama 4", "llama3.3:70b or llama3.1:8b"},
    {"deepseek", "a full DeepSeek model", "an R1 distill, such as deepseek-r1:8b"},
    {"qwen2_vl", "Qwen2-VL, which reads images", "qwen2.5:7b, for text"},
    {"qwen2_5_vl", "Qwen2.5-VL, which reads images", "qwen2.5:7b, for text"},
    {"qwen2vl", "Qwen2-VL, which reads images", "qwen2.5:7b, for text"},
    {"qwen", "a kind of Qwen that Caravan lacks", "qwen3.5:4b, or qwen3.5:35b-a3b for a mixture of experts"},
    {"gemma", "a kind of Gemma that Caravan lacks", "gemma4:e4b"},
    {"gptoss", "gpt-oss in Ollama's own arrangement", "unsloth/gpt-oss-20b-GGUF, the same model in the usual one"},
    {"gpt_bigcode", "the design of StarCoder and the large Granite Code models", "granite-code:8b"},
    {"starcoder", "the design of StarCoder and the large Granite Code models", "granite-code:8b"},
    {"granite", "a kind of Granite that Caravan lacks", "granite3.3:2b"},
    {"phi", "a kind of Phi that Caravan lacks", "phi4-mini"},
    {"mistral", "a kind of Mistral that Caravan lacks", "mistral:7b"},
    {"xlm-roberta", kOtherEncoder, "qwen3-embedding:0.6b, for many languages"},
    {"nomic-bert", kOtherEncoder, "nomic-embed-text"},
    {"modernbert", kOtherEncoder, "nomic-embed-text"},
    {"modern-bert", kOtherEncoder, "nomic-embed-text"},
    {"mpnet", kOtherEncoder, "all-minilm"},
};

[[noreturn]] void refuse(std::string_view name) {
  for (const Refusal& refusal : kRefusals) {
    if (!name.starts_with(refusal.prefix)) continue;
    fail("The model's architecture is {:?}: {}. It cannot run here. The nearest that does is {}.", name, refusal.what,
         refusal.nearest);
  }
  std::string known;
  for (const Family& family : families()) known.append(known.empty() ? "" : ", ").append(family.name);
  fail("The model's architecture is {:?}, which Caravan cannot run. It runs {}, bert and nomic_bert.", name, known);
}

}  // namespace

const Setting* Family::setting(std::string_view key) const {
  const auto found = std::ranges::find(settings, key, &Setting::key);
  return found == settings.end() ? nullptr : &*found;
}

std::optional<double> Family::default_of(std::string_view key) const {
  const Setting* found = setting(key);
  return found == nullptr ? std::nullopt : found->value;
}

const Family& family_named(std::string_view model_type) {
  for (const Family& family : families()) {
    if (family.name == model_type || (!model_type.empty() && family.text_only_name == model_type)) return family;
  }
  refuse(model_type);
}

const Family& family_of_architecture(std::string_view architecture, bool has_experts) {
  const Family* nearest = nullptr;
  for (const Family& family : families()) {
    if (family.architecture != architecture) continue;
    if (family.has_experts() == has_experts) return family;
    if (nearest == nullptr) nearest = &family;
  }
  if (nearest == nullptr) refuse(architecture);
  return *nearest;
}

}  // namespace caravan
