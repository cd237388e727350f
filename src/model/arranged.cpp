#include "model/arranged.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "model/family.h"
#include "model/tensors.h"

namespace caravan {
namespace {

// Towers for images and sound, and layers that guess further tokens. Each may follow "model.".
constexpr std::string_view kUnreadPrefixes[] = {"vision_tower.",
                                                "multi_modal_projector.",
                                                "visual.",
                                                "vision_embedder.",
                                                "embed_vision.",
                                                "audio_tower.",
                                                "embed_audio.",
                                                "mtp.",
                                                "v.",
                                                "a.",
                                                "mm."};
// Where the text model lies in a checkpoint with a vision tower, and what that becomes.
constexpr std::pair<std::string_view, std::string_view> kTextPrefixes[] = {{"language_model.", ""},
                                                                           {"model.language_model.", "model."}};

// A way to store a layer's experts. {0} is the layer and {1} the expert. Where gate and up have one name, each
// expert's rows of gate come before its rows of up.
struct ExpertStorage {
  std::string_view prefix;
  std::string_view router;
  std::string_view gate;
  std::string_view up;
  std::string_view down;
};

constexpr ExpertStorage kExpertStorages[] = {
    {"model.layers.{0}.block_sparse_moe.", "gate.weight", "experts.{1}.w1.weight", "experts.{1}.w3.weight",
     "experts.{1}.w2.weight"},
    {"model.layers.{0}.mlp.", "gate.weight", "experts.{1}.gate_proj.weight", "experts.{1}.up_proj.weight",
     "experts.{1}.down_proj.weight"},
    {"model.layers.{0}.mlp.", "gate.weight", "experts.gate_up_proj", "experts.gate_up_proj", "experts.down_proj"},
    {"model.layers.{0}.block_sparse_moe.", "router.layer.weight", "input_linear.weight", "input_linear.weight",
     "output_linear.weight"},
    {"model.layers.{0}.block_sparse_moe.", "router.weight", "experts.gate_up_proj", "experts.gate_up_proj",
     "experts.down_proj"},
    {"model.layers.{0}.", "router.proj.weight", "experts.gate_up_proj", "experts.gate_up_proj", "experts.down_proj"},
    {"blk.{0}.", "ffn_gate_inp.weight", "ffn_gate.{1}.weight", "ffn_up.{1}.weight", "ffn_down.{1}.weight"},
    {"blk.{0}.", "ffn_gate_inp.weight", "ffn_gate_up_exps.weight", "ffn_gate_up_exps.weight", "ffn_down_exps.weight"},
};

// A GGUF tensor that holds the rows of these, one after the other.
struct Merger {
  std::string_view whole;
  std::array<std::string_view, 3> parts;
};

constexpr Merger kMergers[] = {
    {"attn_qkv_gate.weight", {"attn_qkv.weight", "attn_gate.weight"}},
    {"ssm_beta_alpha.weight", {"ssm_beta.weight", "ssm_alpha.weight"}},
    {"attn_qkv.weight", {"attn_q.weight", "attn_k.weight", "attn_v.weight"}},
    {"ssm_dt", {"ssm_dt.bias"}},
    {"ffn_gate_inp.per_expert_scale", {"ffn_down_exps.scale"}},
};

// Files may hold these for a layer that reads another's cache.
constexpr std::string_view kKeyValueParts[] = {"blk.{}.attn_k.",
                                               "blk.{}.attn_v.",
                                               "blk.{}.attn_k_norm.",
                                               "model.layers.{}.self_attn.k_proj.",
                                               "model.layers.{}.self_attn.v_proj.",
                                               "model.layers.{}.self_attn.k_norm."};

class ArrangedSource final : public TensorSource {
 public:
  ArrangedSource(std::unique_ptr<TensorSource> source, const ModelSpec& spec) : source_(std::move(source)) {
    const bool may_have_towers = !family_named(spec.family).text_only_name.empty();
    for (const auto& [name, info] : source_->tensors()) {
      const std::string shown = may_have_towers ? text_model_name(name) : name;
      if (!shown.empty()) show(shown, info, {{name, 0}});
    }
    hide_unused(spec);
    std::set<std::string> absorbed;
    Shapes wanted;
    for (const TensorSpec& tensor : tensor_specs(spec)) {
      wanted[tensor.name] = shape_of(spec, tensor);
      if (tensor.role == Role::delta_taps || tensor.role == Role::shared_weight) {
        for (const std::string& name : {tensor.name, tensor.hugging_face_name}) squeeze(name, wanted[tensor.name]);
      }
      if (tensor.layer < 0 || spec.layers[tensor.layer].experts.count == 0) continue;
      if (const ExpertStorage* storage = storage_of(tensor.layer)) arrange(spec, tensor, *storage, absorbed);
    }
    for (const std::string& name : absorbed) tensors_.erase(name);
    for (int layer = 0; layer < std::ssize(spec.layers); ++layer) {
      for (const Merger& merger : kMergers) take_apart(merger, layer, wanted);
    }
  }

  const TensorTable& tensors() const override { return tensors_; }

  void read_rows(const std::string& name, int64_t first_row, std::span<std::byte> out) const override {
    const std::vector<Piece>& pieces = pieces_.at(name);
    if (pieces.size() == 1) return source_->read_rows(pieces[0].name, pieces[0].first_row + first_row, out);
    const TensorInfo& info = tensors_.at(name);
    const int64_t piece_rows = info.rows() / std::ssize(pieces);
    const size_t stride = row_bytes(info.type, info.columns());
    for (int64_t row = first_row; !out.empty(); row += piece_rows - row % piece_rows) {
      const Piece& piece = pieces.at(row / piece_rows);
      const size_t bytes = std::min<uint64_t>(out.size(), (piece_rows - row % piece_rows) * stride);
      source_->read_rows(piece.name, piece.first_row + row % piece_rows, out.first(bytes));
      out = out.subspan(bytes);
    }
  }

 private:
  // Rows of a stored tensor. The pieces of one tensor are equally long.
  struct Piece {
    std::string name;
    int64_t first_row;
  };

  using Shapes = std::map<std::string, std::vector<int64_t>>;

  bool shows_any(const std::string& prefix) const {
    const auto first = tensors_.lower_bound(prefix);
    return first != tensors_.end() && first->first.starts_with(prefix);
  }

  void hide(const std::string& prefix) {
    while (shows_any(prefix)) tensors_.erase(tensors_.lower_bound(prefix));
  }

  void hide_unused(const ModelSpec& spec) {
    for (size_t layer = 0; layer < spec.layers.size(); ++layer) {
      if (spec.layers[layer].has_cache()) continue;
      for (const std::string_view part : kKeyValueParts) hide(fmt::format(fmt::runtime(part), layer));
    }
    for (size_t layer = spec.layers.size(); shows_any(fmt::format("blk.{}.nextn.", layer)); ++layer) {
      hide(fmt::format("blk.{}.", layer));
    }
  }

  // Files differ in their axes of length one.
  void squeeze(const std::string& name, const std::vector<int64_t>& shape) {
    const auto found = tensors_.find(name);
    if (found == tensors_.end() || found->second.rows() != shape[0] || found->second.columns() != shape[1]) return;
    found->second.shape = shape;
  }

  void take_apart(const Merger& merger, int layer, const Shapes& wanted) {
    const auto in_layer = [&](std::string_view part) { return fmt::format("blk.{}.{}", layer, part); };
    const std::string whole = in_layer(merger.whole);
    if (!tensors_.contains(whole) || wanted.contains(whole)) return;
    std::vector<int64_t> shape;
    for (const std::string_view part : merger.parts) {
      if (part.empty()) continue;
      const auto found = wanted.find(in_layer(part));
      if (found == wanted.end() || tensors_.contains(found->first)) return;
      const int64_t before = shape.empty() ? 0 : shape[0];
      shape = found->second;
      shape[0] += before;
    }
    const WeightType type = checked_tensor(tensors_, whole, shape).type;
    Piece piece = pieces_.at(whole)[0];
    for (const std::string_view part : merger.parts) {
      if (part.empty()) continue;
      const TensorInfo info = {type, wanted.at(in_layer(part))};
      show(in_layer(part), info, {piece});
      piece.first_row += info.rows();
    }
    tensors_.erase(whole);
  }

  static std::string stored_name(const ExpertStorage& storage, std::string_view part, int layer, int expert) {
    return fmt::format(fmt::runtime(fmt::format("{}{}", storage.prefix, part)), layer, expert);
  }

  const ExpertStorage* storage_of(int layer) const {
    for (const ExpertStorage& storage : kExpertStorages) {
      if (tensors_.contains(stored_name(storage, storage.gate, layer, 0))) return &storage;
    }
    return nullptr;
  }

  void show(const std::string& name, TensorInfo info, std::vector<Piece> pieces) {
    tensors_[name] = std::move(info);
    pieces_[name] = std::move(pieces);
  }

  void arrange(const ModelSpec& spec, const TensorSpec& tensor, const ExpertStorage& storage,
               std::set<std::string>& absorbed) {
    if (tensor.role != Role::router && tensor.experts == 0) return;
    const std::string_view part = tensor.role == Role::router ? storage.router
                                  : tensor.role == Role::gate ? storage.gate
                                  : tensor.role == Role::up   ? storage.up
                                                              : storage.down;
    const std::string& shown = storage.prefix.starts_with("blk") ? tensor.name : tensor.hugging_face_name;
    const std::vector<int64_t> shape = shape_of(spec, tensor);
    const bool is_apart = part.find("{1}") != std::string_view::npos;
    const bool is_fused = tensor.role != Role::router && tensor.role != Role::down && storage.gate == storage.up;
    std::vector<int64_t> stored_shape(shape.begin() + (is_apart ? 1 : 0), shape.end());
    if (is_fused) stored_shape[1] *= 2;

    std::vector<Piece> pieces;
    std::set<WeightType> types;
    for (int expert = 0; expert < std::max(1, tensor.experts); ++expert) {
      const std::string name = stored_name(storage, part, tensor.layer, expert);
      types.insert(checked_tensor(tensors_, name, stored_shape).type);
      const int64_t within = is_fused && tensor.role == Role::up ? shape[1] : 0;
      pieces.push_back({pieces_.at(name)[0].name, is_apart ? 0 : expert * stored_shape[1] + within});
      if (name != shown) absorbed.insert(name);
    }
    if (types.size() > 1) fail("The experts of layer {} are stored in different types.", tensor.layer);
    show(shown, {*types.begin(), shape}, std::move(pieces));
  }

  std::unique_ptr<TensorSource> source_;
  TensorTable tensors_;
  std::map<std::string, std::vector<Piece>> pieces_;
};

}  // namespace

std::string text_model_name(const std::string& name) {
  constexpr std::string_view kModel = "model.";
  const std::string_view inner = std::string_view(name).substr(name.starts_with(kModel) ? kModel.size() : 0);
  if (std::ranges::any_of(kUnreadPrefixes, [&](auto prefix) { return inner.starts_with(prefix); })) return {};
  for (const auto& [from, to] : kTextPrefixes) {
    if (name.starts_with(from)) return std::string(to) + name.substr(from.size());
  }
  return name;
}

std::unique_ptr<TensorSource> arranged(std::unique_ptr<TensorSource> source, const ModelSpec& spec) {
  return std::make_unique<ArrangedSource>(std::move(source), spec);
}

}  // namespace caravan
