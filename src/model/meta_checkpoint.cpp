#include "model/meta_checkpoint.h"

#include <algorithm>

#include "base/encoding.h"
#include "base/log.h"
#include "model/limits.h"
#include "model/sources.h"
#include "model/tensors.h"

namespace caravan {
namespace {

using Shards = std::vector<std::shared_ptr<const FileTensors>>;

constexpr const char* kMetaEmbedding = "tok_embeddings.weight";
constexpr const char* kMetaOutput = "output.weight";

// How a model-parallel run deals a tensor out.
enum class ShardAxis { copied, rows, columns };

struct Entry {
  std::string_view meta_name;
  std::string_view name;
  ShardAxis cut;
};

constexpr Entry kLayerEntries[] = {
    {"attention_norm", "attn_norm", ShardAxis::copied},  {"attention.wq", "attn_q", ShardAxis::rows},
    {"attention.wk", "attn_k", ShardAxis::rows},         {"attention.wv", "attn_v", ShardAxis::rows},
    {"attention.wo", "attn_output", ShardAxis::columns}, {"ffn_norm", "ffn_norm", ShardAxis::copied},
    {"feed_forward.w1", "ffn_gate", ShardAxis::rows},    {"feed_forward.w3", "ffn_up", ShardAxis::rows},
    {"feed_forward.w2", "ffn_down", ShardAxis::columns},
};

struct MetaOrigin {
  std::string name;
  ShardAxis cut = ShardAxis::copied;
  size_t repeats = 1;  // how many neighbouring shards hold the same piece
};

class JoinedSource final : public TensorSource {
 public:
  explicit JoinedSource(Shards shards) : shards_(std::move(shards)) {}

  // Does nothing if the shards lack the tensor.
  void add(const std::string& name, MetaOrigin origin) {
    const auto found = shards_.front()->tensors().find(origin.name);
    if (found == shards_.front()->tensors().end()) return;
    TensorInfo info = found->second;
    if (info.shape.size() != 2) origin.cut = ShardAxis::copied;
    if (origin.cut != ShardAxis::copied)
      info.shape[origin.cut == ShardAxis::rows ? 0 : 1] *= static_cast<int64_t>(shards_.size() / origin.repeats);
    for (const auto& shard : shards_) shard->check_readable(origin.name);
    tensors_[name] = std::move(info);
    origins_[name] = std::move(origin);
  }

  const TensorTable& tensors() const override { return tensors_; }

  void read_rows(const std::string& name, int64_t first_row, std::span<std::byte> out) const override {
    const MetaOrigin& origin = origins_.at(name);
    if (origin.cut == ShardAxis::copied || shards_.size() == 1)
      return shards_.front()->read_rows(origin.name, first_row, out);
    const TensorInfo& piece = shards_.front()->tensors().at(origin.name);
    const size_t piece_row = row_bytes(piece.type, piece.columns());
    if (origin.cut == ShardAxis::columns) return read_side_by_side(origin.name, first_row, piece_row, out);
    for (int64_t row = first_row; !out.empty();) {
      const size_t bytes = std::min<size_t>(out.size(), (piece.rows() - row % piece.rows()) * piece_row);
      shards_.at(row / piece.rows() * origin.repeats)->read_rows(origin.name, row % piece.rows(), out.first(bytes));
      out = out.subspan(bytes);
      row += static_cast<int64_t>(bytes / piece_row);
    }
  }

 private:
  void read_side_by_side(const std::string& name, int64_t first_row, size_t piece_row, std::span<std::byte> out) const {
    std::vector<std::byte> rows(out.size() / shards_.size());
    for (size_t shard = 0; shard < shards_.size(); ++shard) {
      shards_[shard]->read_rows(name, first_row, rows);
      for (size_t at = 0; at < rows.size(); at += piece_row) {
        std::copy_n(&rows[at], piece_row, &out[at * shards_.size() + shard * piece_row]);
      }
    }
  }

  Shards shards_;
  TensorTable tensors_;
  std::map<std::string, MetaOrigin> origins_;
};

// Empty unless the first shard holds a matrix of this name.
std::optional<TensorInfo> first_piece(const MetaCheckpoint& checkpoint, std::string_view name) {
  const TensorTable& tensors = checkpoint.shards.front()->tensors();
  const auto found = tensors.find(name);
  if (found == tensors.end() || found->second.shape.size() != 2 || found->second.bytes() == 0) return std::nullopt;
  return found->second;
}

void check_shards(const MetaCheckpoint& checkpoint) {
  const MetaParams& params = checkpoint.params;
  const TensorTable& first = checkpoint.shards.front()->tensors();
  const auto alike = [](const auto& left, const auto& right) {
    return left.first == right.first && left.second.type == right.second.type &&
           left.second.shape == right.second.shape;
  };
  for (size_t shard = 1; shard < checkpoint.shards.size(); ++shard) {
    if (std::ranges::equal(first, checkpoint.shards[shard]->tensors(), alike)) continue;
    fail(
        "The shards 00 and {:02} beside {} hold different tensors, so they come from different models. Download them "
        "again.",
        shard, params.source);
  }
  for (const auto& [name, info] : first) {
    if (!name.ends_with(".scales") && name.find(".adaptor.") == std::string::npos) continue;
    fail(
        "The checkpoint is quantized (it has the tensor {}), as Meta's SpinQuant and QLoRA ones are. Use the 16-bit "
        "checkpoint with --quantize, or a GGUF file.",
        printable(name));
  }
  const std::optional<TensorInfo> queries = first_piece(checkpoint, "layers.0.attention.wq.weight");
  const int64_t whole = int64_t{params.size("n_heads", kMostHeads)} * params.head_size();
  if (queries && queries->columns() == params.size("dim", kMostWidth) && whole % queries->rows() == 0 &&
      whole / queries->rows() > std::ssize(checkpoint.shards)) {
    fail(
        "The checkpoint beside {} has {} shards, and consolidated.{:02}.pth is missing. Download it into the same "
        "folder.",
        params.source, whole / queries->rows(), checkpoint.shards.size());
  }
}

// Llama 1 and 2 cut the embedding's columns, and Llama 3 its rows.
MetaOrigin embedding_origin(const MetaCheckpoint& checkpoint) {
  const std::optional<TensorInfo> piece = first_piece(checkpoint, kMetaEmbedding);
  return {kMetaEmbedding, piece && piece->columns() == checkpoint.params.size("dim", kMostWidth) ? ShardAxis::rows
                                                                                                 : ShardAxis::columns};
}

bool is_tied(const MetaCheckpoint& checkpoint) {
  if (!checkpoint.shards.front()->tensors().contains(kMetaOutput)) {
    if (checkpoint.is_state_dict) log_info("The checkpoint has no output matrix, so the embedding serves as one.");
    return true;
  }
  if (!checkpoint.is_state_dict || !first_piece(checkpoint, kMetaEmbedding)) return false;
  JoinedSource pair(checkpoint.shards);
  pair.add("model.embed_tokens.weight", embedding_origin(checkpoint));
  pair.add("lm_head.weight", {kMetaOutput, ShardAxis::rows});
  return !has_distinct_output(pair);
}

std::map<std::string, MetaOrigin> origins_by_name(const MetaCheckpoint& checkpoint) {
  const MetaParams& params = checkpoint.params;
  std::map<std::string, MetaOrigin> origins = {{"token_embd.weight", embedding_origin(checkpoint)},
                                               {"output_norm.weight", {"norm.weight"}},
                                               {kMetaOutput, {kMetaOutput, ShardAxis::rows}}};
  // With more shards than key-value heads, as in Llama 3.1 405B's sixteen, neighbours hold the same head.
  const size_t kv_heads = params.size("n_kv_heads", kMostHeads, params.size("n_heads", kMostHeads));
  const std::optional<TensorInfo> keys = first_piece(checkpoint, "layers.0.attention.wk.weight");
  const bool repeats_heads = keys && keys->rows() == params.head_size() && checkpoint.shards.size() % kv_heads == 0;
  for (int layer = 0; layer < params.size("n_layers", kMostLayers); ++layer) {
    for (const Entry& entry : kLayerEntries) {
      const bool repeats = repeats_heads && (entry.name == "attn_k" || entry.name == "attn_v");
      origins[fmt::format("blk.{}.{}.weight", layer, entry.name)] = {
          fmt::format("layers.{}.{}.weight", layer, entry.meta_name), entry.cut,
          repeats ? checkpoint.shards.size() / kv_heads : 1};
    }
  }
  return origins;
}

// Tables that the reference code works out from the settings, and saves all the same.
bool is_derived(std::string_view name) {
  return name.ends_with("rope.freqs") || name.ends_with("attention.mask") || name.starts_with("freqs_");
}

}  // namespace

std::pair<ModelSpec, std::unique_ptr<TensorSource>> join_shards(MetaCheckpoint checkpoint) {
  check_shards(checkpoint);
  auto source = std::make_unique<JoinedSource>(checkpoint.shards);
  const bool tied = is_tied(checkpoint);
  TensorTable unplaced = checkpoint.shards.front()->tensors();
  for (const auto& [name, origin] : origins_by_name(checkpoint)) {
    const bool is_there = unplaced.erase(origin.name) != 0;
    if (tied && name == kMetaOutput) continue;
    if (!is_there)
      fail("The checkpoint lacks the tensor {}. It is incomplete, or does not match {}.", origin.name,
           checkpoint.params.source);
    source->add(name, origin);
  }
  for (const auto& [name, info] : unplaced) {
    if (is_derived(name)) continue;
    fail(
        "The checkpoint holds the tensor {}, which has no place in the model that {} describes. Running without it "
        "would give wrong answers.",
        printable(name), checkpoint.params.source);
  }

  // What the settings do not state, the tensors do.
  const auto rows_of = [&](const char* name) { return static_cast<double>(source->tensors().at(name).rows()); };
  checkpoint.params.values.emplace("vocab_size", rows_of("token_embd.weight"));
  checkpoint.params.values.emplace("hidden_dim", rows_of("blk.0.ffn_gate.weight"));
  ModelSpec spec = spec_from_params(checkpoint.params, tied);
  check_tensors(spec, source->tensors(), &TensorSpec::name);
  return {std::move(spec), std::move(source)};
}

}  // namespace caravan
