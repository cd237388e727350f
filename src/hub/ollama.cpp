#include "hub/ollama.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <sstream>

#include "base/encoding.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "hub/aliases.h"
#include "hub/cache.h"

// A store holds manifests/HOST/OWNER/MODEL/TAG, whose layers are the files blobs/sha256-HASH.

namespace caravan {
namespace {

constexpr std::string_view kLayerPrefix = "application/vnd.ollama.image.";

// The last is that of the Linux service.
std::vector<Path> stores() {
  return {path_or(variable({"OLLAMA_MODELS"}), {}), user_folder() / ".ollama" / "models",
          "/usr/share/ollama/.ollama/models"};
}

// Ollama leaves out its own host and library.
std::string short_name(std::string name) {
  for (const std::string_view usual : {"registry.ollama.ai/", "library/"}) {
    if (name.starts_with(usual)) name.erase(0, usual.size());
  }
  return name;
}

std::string comparable(std::string_view name) {
  return short_name(to_lower(name)) + (name.find(':') == std::string_view::npos ? ":latest" : "");
}

Path blob_of(const Path& store, const Json& layer) {
  const std::string digest = layer.at("digest").get<std::string>();
  const std::string hash = digest.substr(digest.find(':') + 1);
  if (!is_hash(hash)) fail("'{}' is not a digest", printable(digest));
  return store / "blobs" / ("sha256-" + hash);
}

OllamaModel read_manifest(const Path& store, const Path& manifest) {
  const Path relative = manifest.lexically_relative(store / "manifests");
  OllamaModel model{short_name(relative.parent_path().string()) + ":" + relative.filename().string()};
  const Json content = read_json_file(manifest);
  for (const Json& layer : content.at("layers")) {
    const auto is = [&](const char* kind) { return layer.at("mediaType") == std::string(kLayerPrefix) + kind; };
    if (is("model")) {
      model.path = blob_of(store, layer);
      model.bytes = layer.at("size").get_ref<const Json::number_unsigned_t&>();
    }
    if (is("license") && !model.licence_text) model.licence_text = blob_of(store, layer);
    if (is("template")) model.go_template = blob_of(store, layer);
    model.has_adapter |= is("adapter");
    model.has_system_prompt |= is("system");
  }
  if (size_of(model.path) != model.bytes) fail("its weights are missing or cut off");
  return model;
}

// Ollama may move a family's :latest to another size than the one that our table gives it.
bool is_same_alias(const OllamaModel& model, const AliasChoice& wanted) {
  if (find_alias(model.name) != wanted) return false;
  const uint64_t expected = wanted.alias->bytes();
  return !model.name.ends_with(":latest") || (model.bytes > expected * 3 / 4 && model.bytes < expected * 5 / 4);
}

}  // namespace

std::string OllamaModel::licence() const {
  if (!licence_text || !size_of(*licence_text)) return {};
  std::istringstream text(read_file(*licence_text, 16 << 20));
  std::string line;
  std::getline(text >> std::ws, line);
  return printable(line.substr(0, line.find_last_not_of(" \t\r") + 1));
}

std::optional<std::string> OllamaModel::refusal() const {
  if (!has_adapter) return refusal_of(name);
  return fmt::format(
      "Ollama's {} adds a LoRA adapter to its weights, which Caravan does not apply. Use the model that it was made "
      "from, or one with the adapter merged in.",
      name);
}

std::vector<OllamaModel> ollama_models() {
  std::vector<OllamaModel> models;
  for (const Path& store : stores()) {
    if (store.empty()) continue;
    for (const Path& manifest : files_under(store / "manifests")) {
      try {
        OllamaModel model = read_manifest(store, manifest);
        if (std::ranges::count(models, model.name, &OllamaModel::name) == 0) models.push_back(std::move(model));
      } catch (const std::exception& error) {
        log_detail("Ignoring Ollama's {}: {}", manifest.string(), error.what());
      }
    }
  }
  return models;
}

std::optional<OllamaModel> find_in_ollama(std::string_view name) {
  const std::vector<OllamaModel> models = ollama_models();
  const auto first = [&](const auto& matches) {
    const auto found = std::ranges::find_if(models, matches);
    return found == models.end() ? std::nullopt : std::optional(*found);
  };
  if (auto model = first([&](const OllamaModel& held) { return comparable(held.name) == comparable(name); })) {
    return model;
  }
  if (const auto alias = find_alias(name)) {
    return first([&](const OllamaModel& held) { return is_same_alias(held, *alias); });
  }
  const auto hub_name = HubName::parse(name);
  if (!hub_name) return std::nullopt;
  const std::string wanted = comparable(hub_name->text());
  return first([&](const OllamaModel& held) {
    return comparable(held.name) == "hf.co/" + wanted || comparable(held.name) == "huggingface.co/" + wanted;
  });
}

}  // namespace caravan
