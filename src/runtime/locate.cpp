#include "runtime/locate.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "base/encoding.h"
#include "base/error.h"
#include "base/log.h"
#include "hub/aliases.h"
#include "hub/inventory.h"

namespace caravan {
namespace {

constexpr size_t kMostNearMatches = 4;

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t at = 1; at < row.size(); ++at) {
      const size_t replaced = diagonal + (letter == to[at - 1] ? 0 : 1);
      diagonal = std::exchange(row[at], std::min({replaced, row[at] + 1, row[at - 1] + 1}));
    }
  }
  return row.back();
}

std::vector<std::string> near_matches(const std::string& name) {
  if (name.find('/') != std::string::npos || name.ends_with(".gguf")) return {};
  if (std::vector<std::string> sizes = aliases_in_family(name); !sizes.empty()) return sizes;

  const std::string typed = to_lower(name);
  std::set<std::pair<size_t, std::string>> ranked;
  const auto consider = [&](const std::string& known) {
    const std::string whole = to_lower(repo_title(known));
    const size_t distance =
        std::min(edit_distance(typed, whole), edit_distance(typed, whole.substr(0, whole.find(':'))));
    if (distance <= typed.size() / 3 || (typed.size() > 2 && whole.starts_with(typed))) ranked.emplace(distance, known);
  };
  for (const Alias& alias : aliases()) consider(alias.name());
  for (const OllamaModel& model : ollama_models()) consider(model.name);
  for (const CachedModel& model : cached_models()) consider(model.name.text());
  std::vector<std::string> names;
  for (const auto& [distance, known] : ranked) {
    if (names.size() < kMostNearMatches) names.push_back(known);
  }
  return names;
}

[[noreturn]] void fail_unknown(const std::string& name) {
  if (name.starts_with("https://") || name.starts_with("http://")) {
    fail("{} is not a model's page on the hub. Download the file, and give its path.", printable(name, 200));
  }
  if (const std::vector<std::string> near = near_matches(name); !near.empty()) {
    fail("There is no file or folder \"{}\", and no model of that name. Did you mean {}?", name, fmt::join(near, ", "));
  }
  fail(
      "There is no file or folder \"{}\". A model is a GGUF file, a folder, a hub name such as "
      "HuggingFaceTB/SmolLM2-1.7B-Instruct, or an alias such as llama3.2:1b; `caravan list --verbose` shows the "
      "aliases.",
      name);
}

HubModel from_ollama(const OllamaModel& model) {
  if (const auto refusal = model.refusal()) throw Error(*refusal);
  log_info("Using {} from Ollama's store{}", model.name,
           model.has_system_prompt ? ", without the system prompt that Ollama adds" : "");
  return {.path = model.path,
          .weight_bytes = model.bytes,
          .name = model.name,
          .licence = model.licence(),
          .go_template = model.go_template};
}

HubModel find(const std::string& name, Want want) {
  if (!is_present(name)) {
    if (const auto refusal = refusal_of(name)) throw Error(*refusal);
  }
  const Meaning meaning = meaning_of(name);
  if (meaning.in_ollama) return from_ollama(*meaning.in_ollama);
  if (meaning.on_hub) return find_on_hub(*meaning.on_hub, meaning.title, want);
  return {.path = name, .name = name};
}

}  // namespace

Meaning meaning_of(const std::string& name) {
  if (is_present(name)) return {name};
  Meaning meaning{name, find_in_ollama(name), HubName::parse(name)};
  if (meaning.on_hub) meaning.title = meaning.on_hub->text();
  if (const auto alias = find_alias(name)) {
    meaning.title = alias->name();
    meaning.on_hub = alias->hub_name();
  }
  if (!meaning.in_ollama && !meaning.on_hub) fail_unknown(name);
  return meaning;
}

HubModel locate(const std::string& name, bool needs_weights) {
  return find(name, needs_weights ? Want::model : Want::tokenizer);
}

HubModel locate_newest(const std::string& name) { return find(name, Want::newest_model); }

}  // namespace caravan
