#include "hub/selection.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>

#include "base/encoding.h"
#include "base/error.h"
#include "base/json.h"
#include "base/split_name.h"

namespace caravan {
namespace {

constexpr const char* kSingleFile = "model.safetensors";
constexpr const char* kIndexFile = "model.safetensors.index.json";
constexpr std::string_view kGgufSuffix = ".gguf";
constexpr size_t kMostChoicesShown = 40;

// A GGUF model's path without its part number and suffix, to the path of one of its files.
using GgufModels = std::map<std::string, std::string>;

GgufModels gguf_models(const Listing& files) {
  GgufModels models;
  for (const auto& entry : files) {
    const std::string& path = entry.first;
    const std::string lower = to_lower(path);
    // Vision encoders and importance matrices are GGUF files too.
    if (!lower.ends_with(kGgufSuffix) || lower.find("mmproj") != std::string::npos || lower.ends_with("imatrix.gguf")) {
      continue;
    }
    // Some repositories hold a model both split and whole. The whole one sorts last, and wins.
    const auto split = SplitName::parse(path);
    models[split ? split->stem : path.substr(0, path.size() - kGgufSuffix.size())] = path;
  }
  return models;
}

// Q4_K is not a type of "m-Q4_K_M", nor F16 of "m-BF16".
bool has_type(const std::string& stem, const std::string& type) {
  const std::string framed = "/" + to_lower(stem) + "/";
  const std::string word = to_lower(type);
  for (size_t at = framed.find(word, 1); at != std::string::npos; at = framed.find(word, at + 1)) {
    if (std::string_view("/-._").find(framed[at - 1]) != std::string_view::npos &&
        std::string_view("/-.").find(framed[at + word.size()]) != std::string_view::npos) {
      return true;
    }
  }
  return false;
}

GgufModels with_type(const GgufModels& models, const std::string& type) {
  GgufModels matches;
  for (const auto& model : models) {
    if (to_lower(model.first) == to_lower(type)) return {model};
    if (has_type(model.first, type)) matches.insert(model);
  }
  return matches;
}

// What the user can put after the colon: a model's last word where that is enough, or else its whole name.
std::string choices(const GgufModels& shown, const GgufModels& all) {
  std::string list;
  size_t count = 0;
  for (const auto& model : shown) {
    if (++count > kMostChoicesShown) return list + ", ...";
    const std::string word = model.first.substr(model.first.find_last_of("/-.") + 1);
    const bool is_enough = !word.empty() && with_type(all, word).size() == 1;
    list += (list.empty() ? "" : ", ") + printable(is_enough ? word : model.first);
  }
  return list;
}

std::vector<std::string> all_parts(const std::string& path, const Listing& files) {
  const auto split = SplitName::parse(path);
  if (!split) return {path};
  std::vector<std::string> parts;
  for (int number = 1; number <= split->count; ++number) {
    parts.push_back(split->part(number));
    if (!files.contains(parts.back())) fail("the repository lacks the part {}", printable(parts.back()));
  }
  return parts;
}

}  // namespace

HubName HubName::parse(std::string_view name) {
  const size_t colon = std::min(name.find(':'), name.size());
  return {std::string(name.substr(0, colon)), std::string(name.substr(std::min(colon + 1, name.size())))};
}

bool means_gguf(const HubName& name, const Listing& files) {
  if (!name.type.empty()) return true;
  return !files.contains(kSingleFile) && !files.contains(kIndexFile) && !gguf_models(files).empty();
}

std::vector<std::string> select_gguf(const HubName& name, const Listing& files) {
  const GgufModels models = gguf_models(files);
  if (models.empty()) {
    fail("{0} has no GGUF files, so :{1} selects nothing; use {0} alone, and --quantize to choose a type", name.repo,
         name.type);
  }
  const std::string type = name.type.empty() ? kDefaultGgufType : name.type;
  const GgufModels matches = name.type.empty() && models.size() == 1 ? models : with_type(models, type);
  if (matches.size() != 1) {
    fail("{0} has {1} of type {2}; write {0}:TYPE with one of {3}", name.repo,
         matches.empty() ? "no GGUF file" : "several GGUF files", type,
         choices(matches.empty() ? models : matches, models));
  }
  return all_parts(matches.begin()->second, files);
}

std::vector<std::string> select_support(const Listing& files) {
  std::vector<std::string> paths;
  for (const char* path : {"config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json",
                           "special_tokens_map.json", "chat_template.jinja", "chat_template.json"}) {
    if (files.contains(path)) paths.emplace_back(path);
  }
  if (files.contains(kIndexFile) && !files.contains(kSingleFile)) paths.emplace_back(kIndexFile);
  return paths;
}

// Only the index says which files are shards: repositories also hold the same weights in other layouts.
std::vector<std::string> select_safetensors(const Listing& files, const Path& snapshot) {
  if (files.contains(kSingleFile)) return {kSingleFile};
  if (!files.contains(kIndexFile)) return {};
  const Json index = read_json_file(snapshot / kIndexFile);
  const auto weight_map = index.find("weight_map");
  if (weight_map == index.end()) fail("{} is damaged: it has no weight_map", (snapshot / kIndexFile).string());
  std::set<std::string> shards;
  for (const Json& shard : *weight_map) {
    if (!shard.is_string() || !files.contains(shard.get<std::string>())) {
      fail("{} names the shard {}, which the repository lacks", kIndexFile, printable(dump_json(shard)));
    }
    shards.insert(shard.get<std::string>());
  }
  return {shards.begin(), shards.end()};
}

}  // namespace caravan
