#include "model/to_gguf.h"

#include <cstring>

#include "model/gguf_keys.h"
#include "model/tensors.h"
#include "model/usual.h"

namespace caravan {
namespace {

void write_ropes(KeyWriter& keys, const Family& family, const std::vector<RopeSpec>& ropes) {
  const RopeSpec& rope = ropes[0];
  keys.count("rope.dimension_count", rope.size);
  keys.real("rope.freq_base", rope.base);
  if (rope.yarn || rope.factor != 1) {
    keys.set("rope.scaling.type", std::string(rope.yarn ? "yarn" : "linear"));
    keys.real("rope.scaling.factor", rope.factor);
  } else if (!rope.long_divisors.empty()) {
    keys.set("rope.scaling.type", std::string("longrope"));
  }
  if (rope.original_context > 0) keys.count("rope.scaling.original_context_length", rope.original_context);
  const auto implied = static_cast<float>(rope.yarn ? yarn_magnitude(rope.factor) : 1);
  keys.unless_usual("rope.scaling.attn_factor", rope.magnitude / implied, 1);
  if (rope.yarn) {
    keys.unless_usual("rope.scaling.yarn_beta_fast", rope.yarn->fast, Yarn().fast);
    keys.unless_usual("rope.scaling.yarn_beta_slow", rope.yarn->slow, Yarn().slow);
    if (!rope.yarn->truncate || !usually_truncates_yarn(family)) {
      keys.set("rope.scaling.yarn_truncate", rope.yarn->truncate);
    }
  }
  if (ropes.size() == 1) return;
  if (ropes[1].factor != 1 || !ropes[1].divisors.empty()) {
    fail("The model scales RoPE in its layers with a window, which a GGUF file cannot express.");
  }
  keys.real("rope.freq_base_swa", ropes[1].base);
}

void write_windows(KeyWriter& keys, const Family& family, const std::vector<LayerSpec>& layers) {
  const int window = std::ranges::max(layers, {}, &LayerSpec::window).window;
  if (window == 0 && family.window_period == 0 && !family.fused) return;
  keys.count("attention.sliding_window", window);
  std::vector<int64_t> flags;
  flags.reserve(layers.size());
  for (const LayerSpec& layer : layers) flags.push_back(layer.window > 0 ? 1 : 0);
  const auto repeats_after = [&](int period) {
    int index = 0;
    return std::ranges::all_of(flags, [&](int64_t flag) { return (flag != 0) == has_window(index++, period); });
  };
  if (family.has_two_head_sizes()) return keys.set("attention.sliding_window_pattern", flags);
  if (window == 0 || repeats_after(family.window_period)) return;
  // Older readers take only a period.
  const auto period = static_cast<int>(std::ranges::find(flags, 0) - flags.begin()) + 1;
  keys.set("attention.sliding_window_pattern", repeats_after(period) ? Metadata::Value(int64_t{period}) : flags);
}

void write_feed_forwards(KeyWriter& keys, const Family& family, const std::vector<LayerSpec>& layers) {
  keys.count("feed_forward_length", layers[0].channels);
  for (const LayerSpec& layer : layers) {
    keys.count(layer.experts.count == 0 ? "feed_forward_length" : "expert_feed_forward_length", layer.channels);
    if (layer.experts.count == 0) continue;
    keys.count("expert_count", layer.experts.count);
    keys.count("expert_used_count", layer.experts.used);
    if (!layer.experts.normalized) keys.set("expert_weights_norm", false);
    if (layer.experts.shared_channels > 0 && !layer.experts.normed_apart) {
      keys.count("expert_shared_feed_forward_length", layer.experts.shared_channels);
    }
  }
  if (family.has_experts()) return;
  keys.per_layer("feed_forward_length", layers, [](const LayerSpec& layer) {
    return layer.experts.normed_apart ? layer.experts.shared_channels : layer.channels;
  });
}

void write_delta_rules(KeyWriter& keys, const ModelSpec& spec) {
  const LayerSpec& layer = layer_with_rope(spec, kNoRope);
  if (!layer.is_recurrent()) fail("The model has no recurrent layer, which a GGUF file of its family cannot express.");
  const int64_t value_heads = int64_t{layer.heads} * layer.delta.group;
  keys.count("ssm.group_count", layer.heads);
  keys.count("ssm.state_size", layer.head_size);
  keys.count("ssm.time_step_rank", value_heads);
  keys.count("ssm.inner_size", value_heads * layer.delta.value_size);
  keys.count("ssm.conv_kernel", layer.delta.taps);

  std::vector<int64_t> flags(spec.layers.size());
  std::ranges::transform(spec.layers, flags.begin(), &LayerSpec::is_recurrent);
  const int64_t period = std::ranges::find(flags, 0) - flags.begin() + 1;
  keys.count("full_attention_interval", period);
  int index = 0;
  if (!std::ranges::all_of(flags, [&](int64_t flag) { return (flag != 0) == (++index % period != 0); })) {
    keys.set("attention.recurrent_layers", flags);
  }
  // The pairs take turns among an image's three axes. In text these all hold the position.
  const int64_t pairs = spec.ropes[0].size / 2;
  keys.set("rope.dimension_sections", std::vector<int64_t>{(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0});
}

void write_two_head_sizes(KeyWriter& keys, const ModelSpec& spec) {
  keys.per_layer("attention.head_count_kv", spec.layers, &LayerSpec::kv_heads);
  keys.count("attention.key_length_swa", layer_with_rope(spec, 1).head_size);
  keys.count("attention.value_length_swa", layer_with_rope(spec, 1).head_size);
  keys.count("rope.dimension_count_swa", spec.ropes[1].size);
  keys.count("attention.shared_kv_layers", std::ranges::count(spec.layers, false, &LayerSpec::has_cache));
  keys.count("embedding_length_per_layer_input", spec.layer_input_size);
  keys.real("final_logit_softcapping", spec.logit_cap);  // llama.cpp takes none to mean 30
}

class WithVectors final : public TensorSource {
 public:
  explicit WithVectors(std::unique_ptr<TensorSource> source)
      : source_(std::move(source)), tensors_(source_->tensors()) {}

  void add(const char* name, const std::vector<float>& values) {
    if (values.empty() || tensors_.contains(name)) return;
    tensors_[name] = {WeightType::f32, {std::ssize(values)}};
    vectors_[name] = values;
  }

  const TensorTable& tensors() const override { return tensors_; }
  void read_rows(const std::string& name, int64_t first_row, std::span<std::byte> out) const override {
    const auto added = vectors_.find(name);
    if (added == vectors_.end()) return source_->read_rows(name, first_row, out);
    std::memcpy(out.data(), added->second.data(), out.size());
  }

 private:
  std::unique_ptr<TensorSource> source_;
  TensorTable tensors_;
  std::map<std::string, std::vector<float>> vectors_;
};

}  // namespace

Metadata gguf_keys(const ModelSpec& spec) {
  const Family& family = family_named(spec.family);
  const LayerSpec& layer = layer_with_rope(spec, 0);
  KeyWriter keys(family.architecture);
  keys.sizes(spec, layer);
  keys.count("vocab_size", spec.vocabulary);
  keys.count("attention.head_count_kv", layer.kv_heads);
  keys.real("attention.layer_norm_rms_epsilon", spec.norm_epsilon);
  keys.unless_usual("attention.scale", layer.attention_scale, usual_attention_scale(family, spec));
  keys.unless_usual("embedding_scale", spec.embedding_scale, usual_embedding_scale(family, spec.width));
  keys.unless_usual("residual_scale", spec.residual_scale, 1);
  if (family.setting("logits_scaling") != nullptr) keys.real("logit_scale", spec.logit_divisor);
  if (family.default_of("attn_logit_softcapping")) keys.real("attn_logit_softcapping", layer.attention_cap);
  if (family.default_of("final_logit_softcapping") || spec.logit_cap != 0) {
    keys.real("final_logit_softcapping", spec.logit_cap);
  }
  write_ropes(keys, family, spec.ropes);
  write_windows(keys, family, spec.layers);
  write_feed_forwards(keys, family, spec.layers);
  if (family.has_delta_rule()) write_delta_rules(keys, spec);
  if (family.has_two_head_sizes()) write_two_head_sizes(keys, spec);
  return std::move(keys.metadata);
}

std::unique_ptr<TensorSource> with_rope_tensors(std::unique_ptr<TensorSource> source, const ModelSpec& spec) {
  const RopeSpec& rope = spec.ropes[0];
  auto extended = std::make_unique<WithVectors>(std::move(source));
  extended->add(rope.long_divisors.empty() ? kRopeDivisors : kShortDivisors, rope.divisors);
  extended->add(kLongDivisors, rope.long_divisors);
  return extended;
}

}  // namespace caravan
