#pragma once

#include <string>
#include <vector>

#include "compute/cache_shape.h"
#include "compute/variants.h"
#include "model/rope.h"

namespace caravan {

// The window of a layer that has a gated delta rule in place of attention. Its heads are its key heads.
inline constexpr int kRecurrent = -1;
inline constexpr int kNoRope = -1;

// Which of a text's last hidden rows make its embedding.
enum class Pooling { mean, first, last };

struct ExpertSpec {
  int count = 0;              // 0 for a plain feed-forward
  int used = 0;               // by each token
  bool normalized = true;     // the chosen experts' weights sum to one
  int shared_channels = 0;    // of one more expert, which every token uses, under a gate of its own
  bool normed_apart = false;  // in place of that gate, it and the mixture each have norms, and the router too
};

struct LayerSpec {
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  int channels = 0;  // the middle of the feed-forward, or of each expert
  int window = 0;    // how many positions a token sees, itself included; 0 for all
  int rope = 0;      // an index into ModelSpec::ropes, or kNoRope
  float attention_scale = 0;
  bool qkv_bias = false;
  bool output_bias = false;
  bool feed_forward_bias = false;  // and the router's
  float attention_cap = 0;         // scores approach it, by tanh; 0 for none
  bool head_norms = false;         // queries and keys are normalised head by head, before RoPE
  bool post_norms = false;         // what a sublayer adds is normalised first
  bool fused_heads = false;        // one tensor stores queries, keys and values
  bool fused_gate = false;         // one tensor stores gate and up
  Activation activation = Activation::silu;
  ExpertSpec experts;
  DeltaShape delta;
  bool gated_heads = false;      // attention's result passes a sigmoid gate, stored with each head's queries
  bool sinks = false;            // see AttentionShape
  bool value_norm = false;       // values are normalised head by head, with no weights
  bool keys_are_values = false;  // one matrix makes both
  int cache_source = -1;         // if not -1, it makes no keys or values, and reads those of this earlier layer
  bool lone_gate = false;        // the feed-forward has no `up`
  bool scales_output = false;    // the layer ends by multiplying all by one learned number

  int group() const { return heads / kv_heads; }
  bool is_recurrent() const { return window == kRecurrent; }
  bool has_cache() const { return cache_source < 0; }
};

// What a model computes, whatever file it came from.
struct ModelSpec {
  std::string family;
  int width = 0;
  int vocabulary = 0;
  int trained_context = 0;
  float norm_epsilon = 0;
  bool tied_output = false;  // the embedding is the output matrix too
  std::vector<LayerSpec> layers;
  std::vector<RopeSpec> ropes;
  float embedding_scale = 1;
  float residual_scale = 1;  // of what each sublayer adds
  float logit_divisor = 1;
  float logit_cap = 0;
  int layer_input_size = 0;  // if not 0, each token also has so many values for each layer, which end that layer
  // Tokens see all of their text, sublayers are followed by a LayerNorm and not led by a norm, and there are no logits.
  bool is_encoder = false;
  int token_types = 0;  // an encoder adds the first's embedding to every token, and with no RoPE that of its position
  Pooling pooling = Pooling::mean;
};

// Throws if the sizes contradict each other.
void validate(const ModelSpec& spec);

// The trained context, or LongRoPE's original one: its factors for longer ones would change every short answer.
int usual_context(const ModelSpec& spec);

// Layers that read another's cache lie on its device. So no stage of a pipeline may start after this layer.
int last_stage_start(const ModelSpec& spec);

// Layers with the same window share page numbers. This is each cache group's window, in order of first use.
std::vector<int> cache_windows(const ModelSpec& spec);

}  // namespace caravan
