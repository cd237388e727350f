#include "runtime/catalog.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>
#include <mutex>
#include <set>

#include "base/encoding.h"
#include "base/error.h"
#include "base/home.h"
#include "hub/aliases.h"
#include "model/pooling.h"
#include "model/read_spec.h"
#include "runtime/layout.h"
#include "runtime/locate.h"
#include "runtime/model_files.h"

namespace caravan {
namespace {

struct Findings {
  std::string obstacle;
  bool only_embeds = false;
};

// A folder is judged by its configs alone, since opening its weights may read two whole matrices.
Findings examine(const Path& path) {
  try {
    const Path config = path / "config.json";
    return {"", only_embeds(is_present(config) ? read_spec(read_json_file(config), path)
                                               : find_layout({path})->outline().first)};
  } catch (const std::exception& error) {
    return {error.what()};
  }
}

// A server asks again and again, and a header has many megabytes.
Findings findings_at(const Path& path) {
  if (!is_present(path)) return {};
  static std::mutex mutex;
  static std::map<std::string, Findings> sound_by_stamp;
  const std::lock_guard lock(mutex);
  std::string stamp = stamp_of(is_present(path / "config.json") ? path / "config.json" : path);
  if (is_present(path / "modules.json")) stamp += stamp_of(path / "modules.json");
  if (const auto known = sound_by_stamp.find(stamp); known != sound_by_stamp.end()) return known->second;
  Findings findings = examine(path);
  if (findings.obstacle.empty()) sound_by_stamp.emplace(stamp, findings);
  return findings;
}

CatalogEntry examined(CatalogEntry entry) {
  Findings findings = findings_at(entry.path);
  entry.obstacle = std::move(findings.obstacle);
  entry.only_embeds = findings.only_embeds;
  return entry;
}

// An alias, unless that would find Ollama's model instead.
std::string name_to_type(const HubName& name) {
  const std::optional<AliasChoice> alias = alias_of(name);
  return alias && !find_in_ollama(alias->name()) ? alias->name() : name.text();
}

CatalogEntry entry_of(const CachedModel& model) {
  CatalogEntry entry{name_to_type(model.name), "hub", model.is_whole ? "ready" : "partial", model.bytes, model.path};
  // The first part of a split set says nothing until the others are there.
  return model.is_whole || model.name.type.empty() ? examined(entry) : entry;
}

CatalogEntry entry_of(const OllamaModel& model) {
  const std::optional<std::string> refusal = model.refusal();
  const CatalogEntry entry{model.name, "ollama", "ready", model.bytes, model.path, "", refusal.value_or("")};
  return refusal ? entry : examined(entry);
}

CatalogEntry entry_of(const Copy& copy) {
  return {copy.source_name, "copy",    copy.state == CopyState::current ? "ready" : "stale",
          copy.bytes,       copy.path, copy.type};
}

// By name too, since the source may be gone.
std::vector<Copy> copies_of(const std::string& name, const std::vector<Path>& sources) {
  std::set<Path> by_source;
  for (const Path& source : sources) {
    for (const Copy& copy : copies_from(source)) by_source.insert(copy.path);
  }
  std::vector<Copy> copies = list_copies();
  std::erase_if(copies, [&](const Copy& copy) { return copy.source_name != name && !by_source.contains(copy.path); });
  return copies;
}

// A model may be named by its folder or by a file in it.
Path model_path(const std::string& name) {
  try {
    return is_present(name) ? ModelFiles(name, false).path() : Path(name);
  } catch (const Error&) {
    return name;
  }
}

Removal in_ollama(const Meaning& meaning, const OllamaModel& model, bool copies_only) {
  if (copies_only) return {model.name, std::nullopt, copies_of(model.name, {model.path})};
  std::string download;
  if (meaning.on_hub && meaning.on_hub->text() != meaning.title && find_in_cache(*meaning.on_hub)) {
    download = fmt::format(" To delete the download of that name: caravan rm {}", meaning.on_hub->text());
  }
  fail("{0} is in Ollama's store, which Caravan never changes; delete it with `ollama rm {0}`.{1}", model.name,
       download);
}

}  // namespace

std::vector<CatalogEntry> catalog() {
  std::vector<CatalogEntry> entries;
  for (const CachedModel& model : cached_models()) entries.push_back(entry_of(model));
  for (const OllamaModel& model : ollama_models()) entries.push_back(entry_of(model));
  for (const Copy& copy : list_copies()) entries.push_back(entry_of(copy));
  std::ranges::stable_sort(entries, {}, [](const CatalogEntry& entry) { return to_lower(entry.name); });
  return entries;
}

bool only_embeds_at(const Path& path) { return findings_at(path).only_embeds; }

uint64_t Removal::freed_bytes() const {
  uint64_t bytes = download ? download->freed_bytes() : 0;
  for (const Copy& copy : copies) bytes += copy.bytes;
  return bytes;
}

void Removal::carry_out() const {
  std::ranges::for_each(copies, remove_copy);
  if (download) download->carry_out();
}

Removal plan_removal(const std::string& name, bool copies_only) {
  // A path's copies outlive it.
  Removal removal{name, std::nullopt, copies_from(model_path(name))};
  if (!removal.copies.empty()) return removal;
  if (is_present(name)) {
    fail("{} is your own file or folder, which Caravan never deletes, and it has no quantized copies.", name);
  }
  if (!HubName::parse(name) && !find_alias(name) && !find_in_ollama(name)) {
    removal.copies = copies_of(name, {});
    if (!removal.copies.empty()) return removal;
  }

  const Meaning meaning = meaning_of(name);
  if (meaning.in_ollama) {
    removal = in_ollama(meaning, *meaning.in_ollama, copies_only);
  } else if (meaning.on_hub) {
    removal = {meaning.title, CacheRemoval::plan(*meaning.on_hub)};
    removal.copies = copies_of(meaning.title, removal.download ? removal.download->model_paths() : std::vector<Path>{});
    if (copies_only) removal.download.reset();
  }
  if (!removal.download && removal.copies.empty()) {
    fail("{} {}; `caravan list` shows what is here.", removal.title,
         copies_only ? "has no quantized copies" : "is not downloaded");
  }
  return removal;
}

}  // namespace caravan
