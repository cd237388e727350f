#include "formats/llama2c.h"

#include "base/size.h"
#include "formats/header_reader.h"

namespace caravan {
namespace {

constexpr std::string_view kLlama2cMagic = "24ka";  // "ak42" as a little-endian number
constexpr uint64_t kVersionedHeaderBytes = 256;

struct Sizes {
  int32_t width;
  int32_t channels;
  int32_t layers;
  int32_t heads;
  int32_t kv_heads;
  int32_t vocabulary;  // in the oldest format, negative if the output matrix is not the embedding
  int32_t context;

  // The limits also keep every product below from overflowing.
  bool make_sense() const {
    const auto within = [](int64_t value, int64_t most) { return value >= 1 && value <= most; };
    return within(width, 1 << 16) && within(channels, 1 << 20) && within(layers, 1 << 10) && within(heads, width) &&
           within(kv_heads, heads) && within(std::abs(int64_t{vocabulary}), 1 << 22) && within(context, 1 << 24) &&
           width % heads == 0 && heads % kv_heads == 0;
  }
};

// Lays F32 tensors one after another, as the exporter writes them: each kind for all layers, and then the next kind.
class Packing {
 public:
  explicit Packing(const Sizes& sizes) : sizes_(sizes) {}

  uint64_t end() const { return end_; }
  std::vector<StoredTensor> tensors() && { return std::move(tensors_); }

  void add_oldest_order() {
    add_vocabulary("tok_embeddings");
    add_layers("attention_norm", {sizes_.width});
    add_attention();
    add_layers("ffn_norm", {sizes_.width});
    add_feed_forward();
    add("norm", {sizes_.width});
    end_ += sizeof(float) * sizes_.context * head_size();  // RoPE's cosines and sines
  }

  void add_versioned_order() {
    add_layers("attention_norm", {sizes_.width});
    add_layers("ffn_norm", {sizes_.width});
    add("norm", {sizes_.width});
    add_vocabulary("tok_embeddings");
    add_attention();
    add_feed_forward();
  }

  void add_vocabulary(std::string_view name) { add(name, {std::abs(sizes_.vocabulary), sizes_.width}); }

 private:
  int64_t head_size() const { return sizes_.width / sizes_.heads; }

  void add(std::string_view name, const std::vector<int64_t>& shape) {
    tensors_.push_back({fmt::format("{}.weight", name), {WeightType::f32, shape}, end_});
    end_ += tensors_.back().info.bytes();
  }

  void add_layers(std::string_view name, const std::vector<int64_t>& shape) {
    for (int layer = 0; layer < sizes_.layers; ++layer) add(fmt::format("layers.{}.{}", layer, name), shape);
  }

  void add_attention() {
    add_layers("attention.wq", {sizes_.width, sizes_.width});
    add_layers("attention.wk", {sizes_.kv_heads * head_size(), sizes_.width});
    add_layers("attention.wv", {sizes_.kv_heads * head_size(), sizes_.width});
    add_layers("attention.wo", {sizes_.width, sizes_.width});
  }

  void add_feed_forward() {
    add_layers("feed_forward.w1", {sizes_.channels, sizes_.width});
    add_layers("feed_forward.w2", {sizes_.width, sizes_.channels});
    add_layers("feed_forward.w3", {sizes_.channels, sizes_.width});
  }

  Sizes sizes_;
  std::vector<StoredTensor> tensors_;
  uint64_t end_ = 0;
};

void check_version(const Path& path, int32_t version) {
  if (version == 1) return;
  fail(
      "{} is llama2.c's export version {}{}, and Caravan reads versions 0 and 1. Use the .pt file that it came from, "
      "with --quantize q8_0 for the same size.",
      path.string(), version, version == 2 ? " (quantized to int8)" : "");
}

}  // namespace

bool starts_like_llama2c(std::string_view start) {
  if (start.starts_with(kLlama2cMagic)) return true;
  Sizes sizes{};
  if (start.size() >= sizeof(sizes)) std::memcpy(&sizes, start.data(), sizeof(sizes));
  return sizes.make_sense();
}

ModelArguments add_llama2c_export(const Path& path, FileTensors& tensors, ExtentChecks checks) {
  File file(path);
  HeaderReader reader(file);
  const bool is_versioned = reader.bytes(kLlama2cMagic.size()) == kLlama2cMagic;
  if (is_versioned) {
    check_version(path, reader.number<int32_t>());
  } else {
    reader.seek(0);
  }
  const auto sizes = reader.number<Sizes>();
  if (!sizes.make_sense()) reader.fail_damaged("the model's sizes cannot be right");
  const bool shares_output = is_versioned ? reader.number<uint8_t>() != 0 : sizes.vocabulary > 0;

  Packing packing(sizes);
  if (is_versioned) {
    packing.add_versioned_order();
  } else {
    packing.add_oldest_order();
  }
  if (!shares_output) packing.add_vocabulary("output");

  const uint64_t data_start = is_versioned ? kVersionedHeaderBytes : sizeof(Sizes);
  // Nothing else would show that the sizes are wrong.
  if (file.size() > data_start + packing.end()) {
    reader.fail_damaged(
        fmt::format("its sizes account for only {} of the file", format_size(data_start + packing.end())));
  }
  tensors.add_file(std::move(file), data_start, std::move(packing).tensors(), checks);
  return {{"dim", sizes.width},          {"hidden_dim", sizes.channels}, {"n_layers", sizes.layers},
          {"n_heads", sizes.heads},      {"n_kv_heads", sizes.kv_heads}, {"vocab_size", std::abs(sizes.vocabulary)},
          {"max_seq_len", sizes.context}};
}

}  // namespace caravan
