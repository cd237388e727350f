#include "model/arranged.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "model/family.h"
#include "model/tensors.h"

namespace caravan {
namespace {

constexpr std::string_view kVisionPrefixes[] = {
    "vision_tower.", "multi_modal_projector.", "model.vision_tower.", "model.multi_modal_projector.", "v.", "mm."};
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
    {"blk.{0}.", "ffn_gate_inp.weight", "ffn_gate.{1}.weight", "ffn_up.{1}.weight", "ffn_down.{1}.weight"},
    {"blk.{0}.", "ffn_gate_inp.weight", "ffn_gate_up_exps.weight", "ffn_gate_up_exps.weight", "ffn_down_exps.weight"},
};

class ArrangedSource final : public TensorSource {
 public:
  ArrangedSource(std::unique_ptr<TensorSource> source, const ModelSpec& spec) : source_(std::move(source)) {
    const bool may_have_vision = !family_named(spec.family).text_only_name.empty();
    for (const auto& [name, info] : source_->tensors()) {
      const std::string shown = may_have_vision ? text_name(name) : name;
      if (!shown.empty()) show(shown, info, {{name, 0}});
    }
    std::set<std::string> absorbed;
    for (const TensorSpec& tensor : tensor_specs(spec)) {
      if (tensor.layer < 0 || spec.layers[tensor.layer].experts.count == 0) continue;
      if (const ExpertStorage* storage = storage_of(tensor.layer)) arrange(spec, tensor, *storage, absorbed);
    }
    for (const std::string& name : absorbed) tensors_.erase(name);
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

  // Empty for a tensor of the vision tower.
  static std::string text_name(const std::string& name) {
    if (std::ranges::any_of(kVisionPrefixes, [&](auto prefix) { return name.starts_with(prefix); })) return {};
    for (const auto& [from, to] : kTextPrefixes) {
      if (name.starts_with(from)) return std::string(to) + name.substr(from.size());
    }
    return name;
  }

  static std::string stored_name(const ExpertStorage& storage, std::string_view part, int layer, int expert) {
    return fmt::format(fmt::runtime(fmt::format("{}{}", storage.prefix, part)), layer, expert);
  }

  const ExpertStorage* storage_of(int layer) const {
    for (const ExpertStorage& storage : kExpertStorages) {
      if (source_->tensors().contains(stored_name(storage, storage.gate, layer, 0))) return &storage;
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
      types.insert(checked_tensor(source_->tensors(), name, stored_shape).type);
      const int64_t within = is_fused && tensor.role == Role::up ? shape[1] : 0;
      pieces.push_back({name, is_apart ? 0 : expert * stored_shape[1] + within});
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

std::unique_ptr<TensorSource> arranged(std::unique_ptr<TensorSource> source, const ModelSpec& spec) {
  return std::make_unique<ArrangedSource>(std::move(source), spec);
}

}  // namespace caravan
