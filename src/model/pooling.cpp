#include "model/pooling.h"

#include <nlohmann/json.hpp>

#include "base/encoding.h"
#include "base/error.h"
#include "base/json.h"

namespace caravan {
namespace {

// The values of GGUF's pooling_type.
constexpr int64_t kNoPooling = 0;
constexpr int64_t kRanking = 4;
constexpr std::pair<int64_t, Pooling> kGgufPoolings[] = {{1, Pooling::mean}, {2, Pooling::first}, {3, Pooling::last}};

// Newer files name the mode, and older ones have a switch for each.
struct Mode {
  std::string_view name;
  std::string_view old_switch;
  Pooling pooling;
};

// Another divisor of the mean changes only the vector's length.
constexpr Mode kModes[] = {{"mean", "pooling_mode_mean_tokens", Pooling::mean},
                           {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", Pooling::mean},
                           {"cls", "pooling_mode_cls_token", Pooling::first},
                           {"lasttoken", "pooling_mode_lasttoken", Pooling::last}};

// Empty unless `object` has a string there.
std::string text_at(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_string() ? found->get<std::string>() : "";
}

Pooling read_pooling(const Path& path) {
  if (!is_present(path)) fail("{} is missing, and it says how to pool the model's tokens. Download it.", path.string());
  const Json settings = read_json_file(path);
  if (!settings.is_object()) fail("{} must hold an object.", path.string());
  Json modes = Json::array();
  if (const Json named = settings.value("pooling_mode", Json()); !named.is_null()) {
    for (const Json& mode : named) modes.push_back(mode);
  } else {
    for (const auto& entry : settings.items()) {
      if (entry.key().starts_with("pooling_mode_") && entry.value() == true) modes.push_back(entry.key());
    }
  }
  if (modes.empty()) return Pooling::mean;
  const std::string only = modes.size() == 1 && modes[0].is_string() ? modes[0].get<std::string>() : "";
  for (const Mode& mode : kModes) {
    if (only == mode.name || only == mode.old_switch) return mode.pooling;
  }
  fail("{} asks for the pooling {}. Caravan takes the mean, the first token or the last.", path.string(),
       printable(dump_json(modes), 200));
}

std::string pooling_key(const Metadata& metadata) {
  return metadata.text("general.architecture").value_or("") + ".pooling_type";
}

}  // namespace

std::optional<Pooling> pooling_of_folder(const Path& folder) {
  const Path path = folder / "modules.json";
  if (!is_present(path)) return std::nullopt;
  const Json modules = read_json_file(path);
  if (!modules.is_array()) fail("{} must hold a list of modules.", path.string());
  std::optional<Pooling> pooling;
  for (const Json& module : modules) {
    const std::string type = text_at(module, "type");
    const std::string kind = type.starts_with("sentence_transformers.") ? type.substr(type.rfind('.') + 1) : "";
    if (kind == "Transformer" || kind == "Normalize") continue;
    if (kind != "Pooling") {
      fail(
          "The model's modules.json has the module \"{}\", which Caravan does not apply, so its results would be "
          "wrong.",
          printable(type, 200));
    }
    const std::string own = (Path(text_at(module, "path")) / "config.json").string();
    if (!stays_inside(own)) fail("{} names {}, which is outside the model's folder.", path.string(), printable(own));
    pooling = read_pooling(folder / own);
  }
  return pooling;
}

Pooling pooling_of_gguf(const Metadata& metadata) {
  const int64_t type = metadata.integer(pooling_key(metadata)).value_or(kNoPooling);
  if (type == kNoPooling) return Pooling::mean;
  if (type == kRanking) refuse_reranker();
  for (const auto& [number, pooling] : kGgufPoolings) {
    if (type == number) return pooling;
  }
  fail("The GGUF file's {} is {}. Caravan takes the mean (1), the first token (2) or the last (3).",
       pooling_key(metadata), type);
}

void write_pooling(const ModelSpec& spec, Metadata& keys) {
  for (const auto& [number, pooling] : kGgufPoolings) {
    if (only_embeds(spec) && pooling == spec.pooling) keys.values[pooling_key(keys)] = number;
  }
}

std::string_view name_of(Pooling pooling) {
  return pooling == Pooling::mean ? "mean" : pooling == Pooling::first ? "first" : "last";
}

std::string_view pooling_text(Pooling pooling) {
  if (pooling == Pooling::mean) return "the mean over all tokens";
  return pooling == Pooling::first ? "the first token" : "the last token";
}

void check_can_write(const ModelSpec& spec) {
  if (only_embeds(spec)) refuse_to_write();
}

void refuse_to_write() {
  fail(
      "This model makes embeddings, and cannot write or score text. Ask it for those: /v1/embeddings under `caravan "
      "serve`, or embed in Python.");
}

void refuse_reranker() {
  fail("The model is a reranker or a classifier, which gives scores. Caravan runs models that write or embed text.");
}

}  // namespace caravan
