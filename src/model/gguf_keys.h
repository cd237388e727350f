#pragma once

// Reading and writing the GGUF keys that start with the architecture's name.

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/gguf.h"
#include "model/limits.h"
#include "model/spec.h"

namespace caravan {

class Keys {
 public:
  Keys(const Metadata& all, std::string_view architecture) : metadata(all), prefix_(std::string(architecture) + ".") {}

  std::string operator[](std::string_view key) const { return prefix_ + std::string(key); }
  bool has(std::string_view key) const { return metadata.values.contains((*this)[key]); }
  int size(std::string_view key, int most, std::optional<int64_t> fallback = {}) const {
    return checked_size((*this)[key], required(key, metadata.integer((*this)[key]), fallback), most);
  }
  // The key holds one size, or one for each layer.
  int size_in(int layer, std::string_view key, int most, std::optional<int64_t> fallback = {}) const {
    const auto* sizes = has(key) ? std::get_if<std::vector<int64_t>>(&metadata.values.at((*this)[key])) : nullptr;
    if (sizes == nullptr) return size(key, most, fallback);
    if (layer >= std::ssize(*sizes)) fail("The key {} names only {} layers.", (*this)[key], sizes->size());
    return checked_size((*this)[key], (*sizes)[layer], most);
  }
  int64_t count(std::string_view key) const { return metadata.integer((*this)[key]).value_or(0); }
  double real(std::string_view key, std::optional<double> fallback = {}) const {
    return required(key, metadata.real((*this)[key]), fallback);
  }
  // Writers put 0 for "as usual".
  float scale(std::string_view key, float usual) const {
    return real(key, 0) == 0 ? usual : static_cast<float>(real(key));
  }
  bool flag(std::string_view key, bool fallback) const { return metadata.boolean((*this)[key]).value_or(fallback); }

  const Metadata& metadata;

 private:
  template <class T>
  T required(std::string_view key, std::optional<T> value, std::optional<T> fallback) const {
    if (!value && !fallback) fail("The GGUF file lacks the key {}.", (*this)[key]);
    return value ? *value : *fallback;
  }

  std::string prefix_;
};

// Not every file has a key for it.
inline int vocabulary_in(const TensorTable& tensors) {
  const auto embedding = tensors.find("token_embd.weight");
  if (embedding == tensors.end()) {
    fail("The GGUF file has no token_embd.weight. A file that holds only a vocabulary serves `caravan tokenize`.");
  }
  return checked_size("vocabulary", embedding->second.rows(), kMostVocabulary);
}

class KeyWriter {
 public:
  explicit KeyWriter(std::string_view architecture) : architecture_(architecture) {
    metadata.values["general.architecture"] = std::string(architecture);
  }

  void set(std::string_view key, Metadata::Value value) {
    metadata.values[fmt::format("{}.{}", architecture_, key)] = std::move(value);
  }
  void count(std::string_view key, int64_t value) { set(key, value); }
  void real(std::string_view key, double value) { set(key, value); }
  // One count if all layers agree, and else one for each.
  template <class Count>
  void per_layer(std::string_view key, const std::vector<LayerSpec>& layers, const Count& count_in) {
    std::vector<int64_t> counts(layers.size());
    std::ranges::transform(layers, counts.begin(), count_in);
    set(key, std::ranges::count(counts, counts[0]) == std::ssize(counts) ? Metadata::Value(counts[0]) : counts);
  }
  // Those of every family.
  void sizes(const ModelSpec& spec, const LayerSpec& layer) {
    count("block_count", std::ssize(spec.layers));
    count("context_length", spec.trained_context);
    count("embedding_length", spec.width);
    count("attention.head_count", layer.heads);
    count("attention.key_length", layer.head_size);
    count("attention.value_length", layer.head_size);
  }
  void unless_usual(std::string_view key, double value, double usual) {
    if (value != usual) real(key, value);
  }

  Metadata metadata;

 private:
  std::string_view architecture_;
};

}  // namespace caravan
