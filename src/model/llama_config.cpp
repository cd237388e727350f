#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>

#include "model/limits.h"
#include "model/llama.h"
#include "model/rope.h"

namespace caravan {
namespace {

// An object in config.json. A null counts as absent.
class Config {
 public:
  explicit Config(const Json& object) : object_(object) {}

  const Json* find(const char* key) const {
    const auto found = object_.find(key);
    return found == object_.end() || found->is_null() ? nullptr : &*found;
  }
  template <class T>
  T get(const char* key, std::optional<T> fallback, bool (Json::*is_kind)() const noexcept, const char* kind) const {
    const Json* value = find(key);
    if (value == nullptr && !fallback) fail("config.json lacks \"{}\".", key);
    if (value == nullptr) return *fallback;
    if (!(value->*is_kind)()) fail("In config.json, \"{}\" must be {}, not {}.", key, kind, dump_json(*value));
    return value->get<T>();
  }
  int size(const char* key, int most, std::optional<int64_t> fallback = {}) const {
    return checked_size(key, get(key, fallback, &Json::is_number_integer, "a whole number"), most);
  }
  double number(const char* key, std::optional<double> fallback = {}) const {
    return get(key, fallback, &Json::is_number, "a number");
  }
  bool flag(const char* key) const { return get<bool>(key, false, &Json::is_boolean, "true or false"); }
  std::string text(const char* key, std::optional<std::string> fallback = {}) const {
    return get(key, std::move(fallback), &Json::is_string, "a string");
  }

 private:
  const Json& object_;
};

RopeSpec read_rope(const Config& config, int head_size, int context) {
  const Json none = Json::object();
  const Json* given = config.find("rope_scaling");
  if (given == nullptr || given->empty()) given = config.find("rope_parameters");
  if (given != nullptr && !given->is_object()) fail("In config.json, the RoPE settings must be an object or null.");
  const Config settings(given == nullptr ? none : *given);

  if (settings.number("partial_rotary_factor", config.number("partial_rotary_factor", 1)) != 1) {
    fail("The model turns only part of each head (\"partial_rotary_factor\"), which Caravan does not support.");
  }
  RopeSpec rope = plain_rope(head_size, settings.number("rope_theta", config.number("rope_theta", 10000)));
  const std::string type = settings.text("rope_type", settings.text("type", "default"));
  if (type == "linear") {
    scale_linearly(rope, settings.number("factor"));
  } else if (type == "llama3") {
    scale_as_llama3(rope,
                    {settings.number("factor"), settings.number("low_freq_factor"), settings.number("high_freq_factor"),
                     settings.number("original_max_position_embeddings", context)});
  } else if (type != "default") {
    fail("The model's RoPE type is {:?}. Caravan supports default, linear and llama3.", std::string_view(type));
  }
  return rope;
}

void refuse_other_designs(const Config& config) {
  const std::string type = config.text("model_type");
  if (type != "llama") {
    fail("The model's architecture is {:?}. Caravan runs the Llama family (\"llama\").", std::string_view(type));
  }
  const std::string activation = config.text("hidden_act", "silu");
  if (activation != "silu" && activation != "swish") {
    fail("The model's activation is {:?}. Caravan supports \"silu\".", std::string_view(activation));
  }
  if (config.find("quantization_config") != nullptr || config.find("quantization") != nullptr) {
    fail(
        "This folder was quantized by another tool (\"quantization_config\" in config.json). Use the 16-bit "
        "original or a GGUF file.");
  }
}

}  // namespace

ModelSpec spec_from_config(const Json& json) {
  if (!json.is_object()) fail("config.json must hold an object.");
  const Config config(json);
  refuse_other_designs(config);

  ModelSpec spec;
  spec.family = "llama";
  spec.width = config.size("hidden_size", kMostWidth);
  spec.vocabulary = config.size("vocab_size", kMostVocabulary);
  spec.trained_context = config.size("max_position_embeddings", kMostContext, 2048);
  spec.norm_epsilon = static_cast<float>(config.number("rms_norm_eps", 1e-6));
  spec.tied_output = config.flag("tie_word_embeddings");

  LayerSpec layer;
  layer.heads = config.size("num_attention_heads", kMostHeads);
  layer.kv_heads = config.size("num_key_value_heads", kMostHeads, layer.heads);
  layer.head_size = config.size("head_dim", kMostHeadSize, spec.width / layer.heads);
  layer.channels = config.size("intermediate_size", kMostWidth);
  layer.attention_scale = 1 / std::sqrt(static_cast<float>(layer.head_size));
  layer.qkv_bias = layer.output_bias = config.flag("attention_bias");
  layer.feed_forward_bias = config.flag("mlp_bias");
  spec.layers.assign(config.size("num_hidden_layers", kMostLayers), layer);
  spec.ropes = {read_rope(config, layer.head_size, spec.trained_context)};
  validate(spec);
  return spec;
}

}  // namespace caravan
