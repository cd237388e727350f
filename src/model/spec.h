#pragma once

#include <string>
#include <vector>

namespace caravan {

// Rotary position encoding. Pair i of a head is turned by position * frequencies[i].
struct RopeSpec {
  std::vector<float> frequencies;
};

struct LayerSpec {
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  int channels = 0;  // the middle of the feed-forward
  int window = 0;    // how many positions a token sees, itself included; 0 for all
  int rope = 0;      // an index into ModelSpec::ropes
  float attention_scale = 0;
  bool qkv_bias = false;
  bool output_bias = false;
  bool feed_forward_bias = false;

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
};

// Throws if the sizes contradict each other.
void validate(const ModelSpec& spec);

// Layers with the same window share page numbers. This is each cache group's window, in order of first use.
std::vector<int> cache_windows(const ModelSpec& spec);

}  // namespace caravan
