#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "compute/variants.h"

namespace caravan {

// A key of config.json that a family reads, and what it is when absent. No value means that the feature is off.
struct Setting {
  std::string_view key;
  std::optional<double> value;
};

// What a family's files leave unsaid. The translators hold no family's name.
struct Family {
  std::string_view name;          // model_type in config.json
  std::string_view architecture;  // general.architecture in GGUF
  // The optional keys that the family reads; as in transformers, the others change nothing. Also the defaults of the
  // common keys, where they are not Llama's.
  std::vector<Setting> settings;
  Pairing pairing = Pairing::halves;  // in GGUF; Hugging Face's files always pair halves
  Activation activation = Activation::silu;
  bool qkv_bias = false;
  bool head_norms = false;
  bool fused = false;  // see LayerSpec
  bool post_norms = false;
  bool norms_less_one = false;    // Hugging Face's files hold each norm weight less one
  bool scales_embedding = false;  // by the root of the width
  int window_period = 0;          // of this many layers the last has no window; 0 if all have one
  int layers_of_odd_scale = 0;    // GGUF does not say that the model of this depth scales scores by width / heads
  // The model_type of the text model alone, where `name` is that of one with a vision tower, which is left unused.
  std::string_view text_only_name;
  std::string_view feed_forward_norm = "ffn_norm";  // its name in GGUF
  std::string_view usual_rope;                      // config.json's rope_parameters, where they are absent
  bool gated_heads = false;                         // see LayerSpec for these four
  bool sinks = false;
  bool value_norm = false;
  bool scales_output = false;
  bool unscaled_scores = false;
  bool ends_without_window = false;  // whatever config.json says of the last layer
  bool interleaves_experts = false;  // they have biases; see model/interleaved_experts.h

  const Setting* setting(std::string_view key) const;
  std::optional<double> default_of(std::string_view key) const;
  bool has_experts() const { return setting("num_experts_per_tok") != nullptr; }
  bool has_delta_rule() const { return setting("linear_num_key_heads") != nullptr; }
  bool has_local_rope() const { return setting("rope_local_base_freq") != nullptr; }
  // Its layers with a window have heads of another size, and its last layers may share earlier ones' caches.
  bool has_two_head_sizes() const { return setting("global_head_dim") != nullptr; }
};

// These throw for what Caravan cannot run, and name the nearest model that it can.
const Family& family_named(std::string_view model_type);
const Family& family_of_architecture(std::string_view architecture, bool has_experts);

}  // namespace caravan
