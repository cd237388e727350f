#include "model/sources.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>

#include "model/arranged.h"
#include "model/family.h"
#include "model/interleaved_experts.h"
#include "model/tensors.h"
#include "quant/decode.h"

namespace caravan {
namespace {

constexpr const char* kEmbedding = "model.embed_tokens.weight";
constexpr const char* kOutput = "lm_head.weight";

// Where Hugging Face keeps each index of an axis. Null if that is where GGUF does.
using Order = std::function<int64_t(int64_t)>;

// Hugging Face pairs value i of a head with value i + head_size / 2, and GGUF's Llama pairs neighbours.
Order order_of_pairs(int head_size) {
  return [=](int64_t index) {
    const int64_t within = index % head_size;
    return index - within + within / 2 + within % 2 * (head_size / 2);
  };
}

// Hugging Face keeps a key head's value heads together, and GGUF has one in each round of the key heads.
Order order_of_value_heads(const LayerSpec& layer, Axis axis) {
  if (layer.delta.group <= 1 ||
      (axis != Axis::delta_inputs && axis != Axis::delta_heads && axis != Axis::delta_values)) {
    return nullptr;
  }
  const int64_t start = axis == Axis::delta_inputs ? int64_t{2} * layer.heads * layer.head_size : 0;
  const int size = axis == Axis::delta_heads ? 1 : layer.delta.value_size;
  return [=, heads = layer.heads, group = layer.delta.group](int64_t index) {
    if (index < start) return index;
    const int64_t head = (index - start) / size;
    return index + (head % heads * group + head / heads - head) * size;
  };
}

// Indices that are neighbours in both orders. `to` counts from the first one asked for.
struct Stretch {
  int64_t to;
  int64_t from;
  int64_t length;
};

std::vector<Stretch> stretches(const Order& order, int64_t first, int64_t count) {
  if (!order) return {{0, first, count}};
  std::vector<Stretch> found;
  for (int64_t index = 0; index < count; ++index) {
    const int64_t from = order(first + index);
    if (found.empty() || found.back().from + found.back().length != from) found.push_back({index, from, 0});
    ++found.back().length;
  }
  return found;
}

struct Origin {
  std::string name;
  Order rows;
  Order columns;
  float (*change)(float) = nullptr;  // of each value, which is then a float
};

Origin origin_of(const ModelSpec& spec, const Family& family, const TensorSpec& tensor) {
  Origin origin{tensor.hugging_face_name};
  if (tensor.role == Role::delta_rate) {
    origin.change = [](float logarithm) { return static_cast<float>(-std::exp(static_cast<double>(logarithm))); };
  } else if (family.norms_less_one && tensor.name.ends_with("norm.weight") && tensor.role != Role::delta_norm) {
    origin.change = [](float weight) { return weight + 1; };
  }
  if (tensor.layer < 0) return origin;
  const LayerSpec& layer = spec.layers[tensor.layer];
  origin.rows = order_of_value_heads(layer, tensor.rows);
  origin.columns = order_of_value_heads(layer, tensor.columns);
  const bool is_turned = tensor.outputs() == Axis::queries || tensor.outputs() == Axis::keys;
  if (is_turned && family.pairing == Pairing::neighbours) {
    (tensor.is_matrix() ? origin.rows : origin.columns) = order_of_pairs(layer.head_size);
  }
  return origin;
}

class HuggingFaceSource final : public TensorSource {
 public:
  HuggingFaceSource(std::unique_ptr<TensorSource> source, const ModelSpec& spec) : source_(std::move(source)) {
    TensorTable stored = source_->tensors();
    // Of two tied matrices, some tools save only the output.
    const bool under_output = spec.tied_output && !stored.contains(kEmbedding) && stored.contains(kOutput);
    if (under_output) stored[kEmbedding] = stored.at(kOutput);
    check_tensors(spec, stored, &TensorSpec::hugging_face_name);
    const Family& family = family_named(spec.family);
    for (const TensorSpec& tensor : tensor_specs(spec)) {
      tensors_[tensor.name] = stored.at(tensor.hugging_face_name);
      origins_[tensor.name] = origin_of(spec, family, tensor);
      if (origins_[tensor.name].change != nullptr) tensors_[tensor.name].type = WeightType::f32;
      if (under_output && tensor.role == Role::embedding) origins_[tensor.name].name = kOutput;
    }
  }

  const TensorTable& tensors() const override { return tensors_; }

  void read_rows(const std::string& name, int64_t first_row, std::span<std::byte> out) const override {
    const Origin& origin = origins_.at(name);
    if (origin.change == nullptr) return read_in_order(origin, first_row, out);
    const TensorInfo& stored = source_->tensors().at(origin.name);
    std::vector<float> values(out.size() / sizeof(float));
    std::vector<std::byte> bytes(row_bytes(stored.type, std::ssize(values)));
    read_in_order(origin, first_row, bytes);
    decode(stored.type, bytes.data(), values);
    std::ranges::transform(values, values.begin(), origin.change);
    std::memcpy(out.data(), values.data(), out.size());
  }

 private:
  void read_in_order(const Origin& origin, int64_t first_row, std::span<std::byte> out) const {
    const TensorInfo& stored = source_->tensors().at(origin.name);
    const size_t stride = row_bytes(stored.type, stored.columns());
    for (const Stretch& rows : stretches(origin.rows, first_row, static_cast<int64_t>(out.size() / stride))) {
      source_->read_rows(origin.name, rows.from, out.subspan(rows.to * stride, rows.length * stride));
    }
    if (!origin.columns) return;
    const std::vector<Stretch> moves = stretches(origin.columns, 0, stored.columns());
    const int64_t bytes = type_info(stored.type).block_bytes;
    std::vector<std::byte> row(stride);
    for (size_t start = 0; start < out.size(); start += stride) {
      std::copy_n(&out[start], stride, row.begin());
      for (const Stretch& move : moves) {
        std::copy_n(&row[move.from * bytes], move.length * bytes, &out[start + move.to * bytes]);
      }
    }
  }

  std::unique_ptr<TensorSource> source_;
  TensorTable tensors_;
  std::map<std::string, Origin> origins_;
};

}  // namespace

std::vector<float> read_floats(const TensorSource& source, const std::string& name) {
  const TensorInfo& info = source.tensors().at(name);
  std::vector<std::byte> bytes(info.bytes());
  source.read_rows(name, 0, bytes);
  std::vector<float> values(info.rows() * info.columns());
  decode(info.type, bytes.data(), values);
  return values;
}

bool has_distinct_output(const TensorSource& source) {
  const TensorTable& tensors = source.tensors();
  const auto find = [&](const char* name) {
    return std::ranges::find_if(tensors, [&](const auto& tensor) { return text_model_name(tensor.first) == name; });
  };
  const auto found = std::pair(find(kEmbedding), find(kOutput));
  if (found.first == tensors.end() || found.second == tensors.end()) return false;
  const auto& [embedding_name, embedding] = *found.first;
  const auto& [output_name, output] = *found.second;
  if (embedding.type != output.type || embedding.shape != output.shape) return true;
  if (embedding.bytes() == 0) return false;

  constexpr int64_t kRowsAtOnce = 256;
  std::vector<std::byte> left;
  std::vector<std::byte> right;
  for (int64_t row = 0; row < embedding.rows(); row += kRowsAtOnce) {
    left.resize(std::min(kRowsAtOnce, embedding.rows() - row) * row_bytes(embedding.type, embedding.columns()));
    right.resize(left.size());
    source.read_rows(embedding_name, row, left);
    source.read_rows(output_name, row, right);
    if (std::memcmp(left.data(), right.data(), left.size()) != 0) return true;
  }
  return false;
}

std::unique_ptr<TensorSource> in_gguf_conventions(std::unique_ptr<TensorSource> source, const ModelSpec& spec) {
  if (family_named(spec.family).interleaves_experts) source = with_experts_apart(std::move(source), spec);
  return std::make_unique<HuggingFaceSource>(arranged(std::move(source), spec), spec);
}

}  // namespace caravan
