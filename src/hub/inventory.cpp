#include "hub/inventory.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/log.h"
#include "base/output_file.h"
#include "hub/hub.h"
#include "hub/selection.h"
#include "hub/settings.h"
#include "hub/shared_store.h"

namespace caravan {
namespace {

namespace fs = std::filesystem;

// A file of one revision, of which something is on disk: its entry in the snapshot, or a part of its blob.
struct HeldFile {
  std::string commit;
  std::string path;
  std::string hash;                  // empty if unknown
  std::optional<std::string> model;  // the stem of the model whose weights it holds
  bool is_other_branch = false;
  uint64_t bytes = 0;
};

struct Holdings {
  std::vector<HeldFile> files;
  Listing known;  // also the files that are only on the hub
};

// Never follows a link further: a blob may itself link to a store that several repositories share.
std::string linked_hash(const RepoCache& cache, const Path& entry) {
  std::error_code error;
  const Path target = fs::read_symlink(entry, error);
  const std::string hash = target.filename().string();
  const bool is_blob =
      !error && is_hash(hash) && fs::equivalent(entry.parent_path() / target.parent_path(), cache.blob(""), error);
  return is_blob ? hash : "";
}

void add_snapshot(const RepoCache& cache, const std::string& commit, Holdings& holdings) {
  const Path snapshot = cache.snapshot(commit);
  Listing files = cache.saved_revision(commit).value_or(Revision{}).files;
  std::erase_if(files, [](const auto& file) { return !stays_inside(file.first) || !is_hash(file.second.hash); });
  std::set<std::string> entries;
  for (const Path& entry : files_under(snapshot)) {
    const std::string& path = *entries.insert(entry.lexically_relative(snapshot).string()).first;
    RemoteFile& file = files[path];
    if (const std::string hash = linked_hash(cache, entry); !hash.empty()) file.hash = hash;
  }
  std::map<std::string, std::string> model_of;
  for (const auto& [stem, paths] : weights_by_model(files)) {
    for (const std::string& path : paths) model_of[path] = stem;
  }
  const bool is_other_branch = cache.is_other_branch(commit);
  for (const auto& [path, file] : files) {
    std::optional<uint64_t> bytes = size_of(snapshot / path);
    if (!bytes && !file.hash.empty()) bytes = size_of(cache.partial_blob(file.hash));
    if (!bytes && !entries.contains(path)) continue;
    const auto model = model_of.contains(path) ? std::optional(model_of[path]) : std::nullopt;
    holdings.files.push_back({commit, path, file.hash, model, is_other_branch, bytes.value_or(0)});
  }
  holdings.known.merge(files);
}

Holdings holdings_of(const RepoCache& cache) {
  Holdings holdings;
  for (const std::string& commit : cache.commits()) add_snapshot(cache, commit, holdings);
  return holdings;
}

Path model_path(const RepoCache& cache, const HeldFile& file) {
  return file.model.value_or("").empty() ? cache.snapshot(file.commit) : cache.snapshot(file.commit) / file.path;
}

// Empty if `name` means none of the models that are held. A repository's folder has the empty stem.
std::optional<std::string> stem_meant(const HubName& name, const Holdings& holdings) {
  Listing file_models;
  for (const HeldFile& file : holdings.files) {
    if (!file.model || file.is_other_branch) continue;
    if (file.model->empty() && name.type.empty()) return "";
    if (!file.model->empty()) file_models[file.path] = {};
  }
  if (file_models.empty()) return name.type.empty() ? std::optional<std::string>("") : std::nullopt;
  try {
    return select_stem(name, file_models);
  } catch (const Error& error) {
    fail("Among the downloaded files, {}", error.what());
  }
}

}  // namespace

std::vector<CachedModel> cached_models() {
  const Path top = HubSettings::from_environment().cache;
  std::vector<CachedModel> found;
  for (const std::string& repo : RepoCache::repos(top)) {
    const RepoCache cache(top, repo);
    const Holdings holdings = holdings_of(cache);
    std::map<std::string, CachedModel> models;
    std::set<std::pair<std::string, std::string>> counted;
    for (const HeldFile& file : holdings.files) {
      if (!file.model || file.is_other_branch || file.bytes == 0) continue;
      CachedModel& model = models[*file.model];
      if (model.path.empty()) model.path = model_path(cache, file);
      if (file.hash.empty() || counted.emplace(*file.model, file.hash).second) model.bytes += file.bytes;
    }
    for (auto& [stem, model] : models) {
      model.name = {repo, stem.empty() ? "" : shortest_type(stem, holdings.known)};
      if (const auto whole = find_in_cache(model.name)) {
        model.path = whole->path;
        model.is_whole = true;
      }
      found.push_back(std::move(model));
    }
  }
  return found;
}

std::optional<CacheRemoval> CacheRemoval::plan(const HubName& name) {
  const Path top = HubSettings::from_environment().cache;
  CacheRemoval removal(RepoCache(top, RepoCache::spelling(top, name.repo)));
  const RepoCache& cache = removal.cache_;
  const Holdings holdings = holdings_of(cache);
  const std::optional<std::string> stem = stem_meant(name, holdings);
  if (!stem) return std::nullopt;

  // Configs, tokenizers and documents go with the last weights that could need them.
  const bool is_last = std::ranges::none_of(holdings.files, [&](const HeldFile& file) {
    return !file.is_other_branch && file.model != stem && (file.model || looks_like_weights(file.path));
  });
  const auto goes = [&](const HeldFile& file) { return !file.is_other_branch && (is_last || file.model == stem); };
  std::set<std::string> kept_hashes;
  for (const std::string& commit : cache.commits()) removal.commits_.insert(commit);
  for (const HeldFile& file : holdings.files) {
    if (goes(file)) continue;
    kept_hashes.insert(file.hash);
    removal.commits_.erase(file.commit);
  }
  for (const HeldFile& file : holdings.files) {
    if (!goes(file)) continue;
    const Path entry = cache.snapshot(file.commit) / file.path;
    removal.entries_.push_back(entry);
    if (file.model) removal.model_paths_.push_back(model_path(cache, file));
    if (!file.hash.empty() && !kept_hashes.contains(file.hash)) removal.hashes_.insert(file.hash);
    if (is_present(entry) && !cache.has_receipt(file.hash, entry)) removal.foreign_files_.insert(file.path);
  }
  if (removal.entries_.empty() && removal.commits_.empty()) return std::nullopt;
  return removal;
}

uint64_t CacheRemoval::freed_bytes() const {
  uint64_t bytes = 0;
  const auto add = [&](const Path& path) {
    std::error_code ignored;
    if (!fs::is_symlink(path, ignored)) bytes += size_of(path).value_or(0);
  };
  std::ranges::for_each(entries_, add);
  for (const std::string& hash : hashes_) {
    add(sole_shared_file(cache_.blob(hash)).value_or(cache_.blob(hash)));
    add(cache_.partial_blob(hash));
  }
  return bytes;
}

// Links go before their blobs, since huggingface_hub takes a broken link for a corrupt cache.
void CacheRemoval::carry_out() const {
  const auto wait_for = [&](const std::string& hash) {
    return lock_file(cache_.lock(hash), [] { log_info("Waiting for another program that is downloading this model"); });
  };
  for (const std::string& hash : hashes_) wait_for(hash);
  std::ranges::for_each(entries_, remove_file);
  for (const std::string& hash : hashes_) {
    const Descriptor lock = wait_for(hash);
    remove_blob(cache_.blob(hash));
    remove_file(cache_.partial_blob(hash));
    cache_.drop_receipt(hash);
  }
  for (const std::string& commit : commits_) cache_.drop_if_empty(commit);
}

}  // namespace caravan
