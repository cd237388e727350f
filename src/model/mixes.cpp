#include "model/mixes.h"

#include <algorithm>
#include <charconv>

#include "base/encoding.h"

namespace caravan {
namespace {

using enum WeightType;

struct Recipe {
  Mix mix;
  std::string_view name;
  int file_type;
  WeightType body;
  WeightType output;  // errors in the output matrix reach the logits undamped
  bool is_medium;     // the most sensitive matrices get more bits than the body
};

constexpr Recipe kRecipes[] = {
    {Mix::q8_0, "q8_0", 7, q8_0, q8_0, false},     {Mix::q6_k, "q6_k", 18, q6_k, q6_k, false},
    {Mix::q5_k_m, "q5_k_m", 17, q5_k, q6_k, true}, {Mix::q4_k_m, "q4_k_m", 15, q4_k, q6_k, true},
    {Mix::q4_0, "q4_0", 2, q4_0, q6_k, false},     {Mix::f16, "f16", 1, f16, f16, false},
    {Mix::bf16, "bf16", 32, bf16, bf16, false},
};

const Recipe& recipe_of(Mix mix) { return *std::ranges::find(kRecipes, mix, &Recipe::mix); }

// "blk.7.ffn_down_exps.weight" is of layer 7 and of the kind "ffn_down_exps".
struct Place {
  int layer = -1;
  std::string_view kind;

  explicit Place(std::string_view name) {
    if (name.starts_with("blk.")) {
      name.remove_prefix(4);
      std::from_chars(name.data(), name.data() + name.size(), layer);
      name.remove_prefix(name.find('.') + 1);
    }
    kind = name.substr(0, name.find('.'));
  }

  bool holds_values() const { return kind == "attn_v" || kind == "attn_qkv"; }
  bool is_sensitive() const { return holds_values() || kind.starts_with("ffn_down"); }
};

bool stays_f32(std::string_view name, const TensorInfo& info) {
  if (name == "token_types.weight" || name == "position_embd.weight") return true;
  return info.shape.size() < 2 || !name.ends_with(".weight") || name.starts_with("rope_") ||
         Place(name).kind.starts_with("ffn_gate_inp") || Place(name).kind == "ssm_conv1d";
}

// `wanted`, or the nearest type whose blocks divide the rows.
WeightType fitting(WeightType wanted, const TensorInfo& stored) {
  if (stored.columns() % type_info(wanted).block_values == 0) return wanted;
  if (stored.columns() % type_info(q8_0).block_values != 0) return stored.type == f32 ? f16 : stored.type;
  return wanted == q4_k ? q5_0 : wanted == q5_k ? q5_1 : q8_0;
}

// The first and last eighth of the layers, and every third between.
bool is_favoured(int layer, int layers) {
  return layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
}

// What files of this name customarily hold, which sets the size that people expect.
WeightType customary_type(const ModelSpec& spec, const Recipe& recipe, const Place& place, bool has_eight_experts) {
  if (place.kind == (spec.tied_output ? "token_embd" : "output")) return recipe.output;
  if (!is_quantized(recipe.body)) return recipe.body;
  // Beside eight large experts, attention is small enough to keep precise.
  if (has_eight_experts && (place.holds_values() || place.kind == "attn_k")) return q8_0;
  if (has_eight_experts && place.kind == "attn_output" && recipe.body == q4_k) return q5_k;
  const int layers = static_cast<int>(spec.layers.size());
  return recipe.is_medium && place.is_sensitive() && is_favoured(place.layer, layers) ? q6_k : recipe.body;
}

// Each bit quarters a matrix's squared error, so five bits in every sensitive matrix lose less than six in half of
// them and four in the rest. Spends the same bytes that way, from the outer layers inwards.
void level_sensitive_matrices(TensorTable& tensors, int layers) {
  std::multimap<std::pair<bool, int>, TensorInfo*> by_need;
  size_t spare_bytes = 0;
  const auto bytes_as = [](WeightType type, const TensorInfo& info) { return TensorInfo{type, info.shape}.bytes(); };
  for (auto& [name, info] : tensors) {
    const Place place(name);
    if (!place.is_sensitive() || (info.type != q4_k && info.type != q6_k)) continue;
    spare_bytes += info.bytes() - bytes_as(q4_k, info);
    info.type = q4_k;
    by_need.emplace(std::pair(!place.holds_values(), std::min(place.layer, layers - 1 - place.layer)), &info);
  }
  for (const auto& [from, to] : {std::pair(q4_k, q5_k), std::pair(q5_k, q6_k)}) {
    for (const auto& [need, info] : by_need) {
      const size_t cost = bytes_as(to, *info) - info->bytes();
      if (info->type != from || cost > spare_bytes) continue;
      spare_bytes -= cost;
      info->type = to;
    }
  }
}

// The value matrices meet their largest inputs with weights too small for Q4_0, whose grid is tied to zero. Q4_K takes
// the same bytes, and can shift its grid onto them.
void shift_value_grids(TensorTable& tensors) {
  for (auto& [name, info] : tensors) {
    if (info.type == q4_0 && Place(name).holds_values() && fitting(q4_k, info) == q4_k) info.type = q4_k;
  }
}

}  // namespace

std::string_view name_of(Mix mix) { return recipe_of(mix).name; }

std::optional<Mix> mix_named(std::string_view name) {
  const Recipe* found = std::ranges::find(kRecipes, to_lower(name), &Recipe::name);
  return found == std::end(kRecipes) ? std::nullopt : std::optional(found->mix);
}

int file_type_of(Mix mix) { return recipe_of(mix).file_type; }

bool is_trained_quantized(const TensorInfo& info) { return info.type == mxfp4 && info.shape.size() == 3; }

TensorTable in_mix(const ModelSpec& spec, const TensorTable& stored, Mix mix) {
  const bool has_eight_experts = std::ranges::any_of(
      stored, [](const auto& tensor) { return tensor.second.shape.size() == 3 && tensor.second.shape[0] == 8; });
  TensorTable tensors = stored;
  for (auto& [name, info] : tensors) {
    if (is_trained_quantized(info)) continue;
    const WeightType wanted = customary_type(spec, recipe_of(mix), Place(name), has_eight_experts);
    info.type = stays_f32(name, info) ? f32 : fitting(wanted, info);
  }
  if (mix == Mix::q4_0) shift_value_grids(tensors);
  if (mix == Mix::q4_k_m) level_sensitive_matrices(tensors, static_cast<int>(spec.layers.size()));
  return tensors;
}

}  // namespace caravan
