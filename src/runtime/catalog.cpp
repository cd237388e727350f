#include "runtime/catalog.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <mutex>
#include <set>

#include "base/encoding.h"
#include "base/error.h"
#include "base/home.h"
#include "hub/aliases.h"
#include "model/families.h"
#include "runtime/layout.h"
#include "runtime/locate.h"
#include "runtime/model_files.h"

namespace caravan {
namespace {

// A folder is judged by its config alone, since opening its weights may read two whole matrices.
std::string find_obstacle(const Path& path) {
  try {
    if (is_present(path / "config.json")) {
      spec_from_config(read_json_file(path / "config.json"));
    } else {
      find_layout({path})->outline();
    }
    return {};
  } catch (const std::exception& error) {
    return error.what();
  }
}

// A server asks again and again, and a header has many megabytes.
std::string obstacle_at(const Path& path) {
  if (!is_present(path)) return {};
  static std::mutex mutex;
  static std::set<std::string> sound_stamps;
  const std::lock_guard lock(mutex);
  const std::string stamp = stamp_of(is_present(path / "config.json") ? path / "config.json" : path);
  if (sound_stamps.contains(stamp)) return {};
  std::string obstacle = find_obstacle(path);
  if (obstacle.empty()) sound_stamps.insert(stamp);
  return obstacle;
}

// An alias, unless that would find Ollama's model instead.
std::string name_to_type(const HubName& name) {
  const std::optional<AliasChoice> alias = alias_of(name);
  return alias && !find_in_ollama(alias->name()) ? alias->name() : name.text();
}

CatalogEntry entry_of(const CachedModel& model) {
  CatalogEntry entry{name_to_type(model.name), "hub", model.is_whole ? "ready" : "partial", model.bytes, model.path};
  // The first part of a split set says nothing until the others are there.
  if (model.is_whole || model.name.type.empty()) entry.obstacle = obstacle_at(model.path);
  return entry;
}

CatalogEntry entry_of(const OllamaModel& model) {
  const std::optional<std::string> refusal = model.refusal();
  return {model.name, "ollama", "ready", model.bytes, model.path, "", refusal ? *refusal : obstacle_at(model.path)};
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
