#pragma once

#include <string>
#include <vector>

#include "compute/variants.h"
#include "model/rope.h"

namespace caravan {

struct ExpertSpec {
  int count = 0;           // 0 for a plain feed-forward
  int used = 0;            // by each token
  bool normalized = true;  // the chosen experts' weights sum to one
};

struct LayerSpec {
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  int channels = 0;  // the middle of the feed-forward, or of each expert
  int window = 0;    // how many positions a token sees, itself included; 0 for all
  int rope = 0;      // an index into ModelSpec::ropes
  float attention_scale = 0;
  bool qkv_bias = false;
  bool output_bias = false;
  bool feed_forward_bias = false;
  float attention_cap = 0;   // scores approach it, by tanh; 0 for none
  bool head_norms = false;   // queries and keys are normalised head by head, before RoPE
  bool post_norms = false;   // what a sublayer adds is normalised first
  bool fused_heads = false;  // one tensor stores queries, keys and values
  bool fused_gate = false;   // one tensor stores gate and up
  Activation activation = Activation::silu;
  ExpertSpec experts;

  int group() const { return heads / kv_heads; }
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
};

// Throws if the sizes contradict each other.
void validate(const ModelSpec& spec);

// The trained context, or LongRoPE's original one: its factors for longer ones would change every short answer.
int usual_context(const ModelSpec& spec);

// Layers with the same window share page numbers. This is each cache group's window, in order of first use.
std::vector<int> cache_windows(const ModelSpec& spec);

}  // namespace caravan
