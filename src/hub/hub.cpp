#include "hub/hub.h"

#include <algorithm>
#include <cctype>
#include <memory>
#include <optional>

#include "base/encoding.h"
#include "base/log.h"
#include "hub/fetch.h"
#include "hub/file_starts.h"
#include "hub/selection.h"

namespace caravan {
namespace {

using Paths = std::vector<std::string>;

bool is_word(std::string_view text, std::string_view punctuation) {
  return !text.empty() && std::all_of(text.begin(), text.end(), [&](unsigned char byte) {
    return (byte < 0x80 && std::isalnum(byte) != 0) || punctuation.find(byte) != std::string_view::npos;
  });
}

// The hub's own rule. "--" separates the parts in the cache's folder names.
bool is_name_part(std::string_view part) {
  return is_word(part, "-._") && part.size() <= 96 && part.front() != '.' && part.front() != '-' &&
         part.find("--") == std::string_view::npos && part.find("..") == std::string_view::npos;
}

// How sure we must be that a snapshot lacks nothing.
enum class Proof { needed, not_needed };

class Lookup {
 public:
  Lookup(std::string_view name, bool needs_weights)
      : name_(HubName::parse(name)),
        title_(name),
        needs_weights_(needs_weights),
        settings_(HubSettings::from_environment()),
        cache_(settings_.cache, name_.repo) {}

  HubModel find() const {
    if (const auto commit = cache_.main_commit()) {
      if (auto model = from_cache(*commit, Proof::needed)) return std::move(*model);
    }
    try {
      return from_hub();
    } catch (const Unreachable& error) {
      for (const std::string& commit : cache_.commits()) {
        if (auto model = from_cache(commit, Proof::not_needed)) {
          log_info("Using the cached files of {}, which could not be checked against the hub", title_);
          return std::move(*model);
        }
      }
      fail("{} is neither a path here nor a whole model in the cache: {}", title_, error.what());
    }
  }

 private:
  HubModel from_hub() const {
    RemoteRepo remote = connect();
    log_info("Looking up {} on the hub", name_.repo);
    const Revision revision = remote.latest();
    const Path snapshot = cache_.snapshot(revision.commit);
    if (means_gguf(name_, revision.files)) {
      const Paths parts = select_gguf(name_, revision.files);
      // The first part holds the tokenizer.
      if (!needs_weights_) fetch(remote, revision, {parts.front()}, title_);
      // With nothing to download, the next run would otherwise ask the hub again.
      if (missing(revision, parts).empty()) cache_.set_main(revision);
      return describe(revision, snapshot / parts.front(), parts);
    }
    const Paths support = select_support(revision.files);
    if (!support.empty()) fetch(remote, revision, support, "the configs and tokenizer of " + title_);
    const Paths weights = select_safetensors(revision.files, snapshot);
    if (weights.empty() && (needs_weights_ || support.empty())) {
      fail("{} has neither model.safetensors nor GGUF files; look on the hub for a conversion of it", name_.repo);
    }
    return describe(revision, snapshot, weights);
  }

  std::optional<HubModel> from_cache(const std::string& commit, Proof proof) const {
    const Listing present = cache_.present_files(commit);
    const auto saved = cache_.saved_listing(commit);
    const Revision revision{commit, saved.value_or(present)};
    const Path snapshot = cache_.snapshot(commit);
    try {
      if (means_gguf(name_, revision.files)) {
        // The only file in a snapshot need not be the repository's only one.
        const bool is_default = name_.type.empty() && !saved && proof == Proof::needed;
        const Paths parts = select_gguf(is_default ? HubName{name_.repo, kDefaultGgufType} : name_, revision.files);
        if (!missing(revision, needs_weights_ ? parts : Paths{parts.front()}).empty()) return std::nullopt;
        return describe(revision, snapshot / parts.front(), parts);
      }
      if (!present.contains("tokenizer.json") || (needs_weights_ && !present.contains("config.json"))) {
        return std::nullopt;
      }
      if (proof == Proof::needed && !(saved ? holds_all(present, select_support(*saved)) : has_all_support(commit))) {
        return std::nullopt;
      }
      const Paths weights = select_safetensors(revision.files, snapshot);
      if (needs_weights_ && (weights.empty() || !missing(revision, weights).empty())) return std::nullopt;
      return describe(revision, snapshot, weights);
    } catch (const Error& error) {
      log_detail("The cache does not hold {}: {}", title_, error.what());
      return std::nullopt;
    }
  }

  static bool holds_all(const Listing& present, const Paths& paths) {
    return std::all_of(paths.begin(), paths.end(), [&](const std::string& path) { return present.contains(path); });
  }

  // For a snapshot with no saved listing. A model would run without these files, but with the wrong prompt or end
  // token.
  bool has_all_support(const std::string& commit) const {
    const Path snapshot = cache_.snapshot(commit);
    const auto is_settled = [&](const char* path) {
      return is_present(snapshot / path) || cache_.is_marked_absent(commit, path);
    };
    return is_settled("tokenizer_config.json") && (!needs_weights_ || is_settled("generation_config.json")) &&
           (is_settled("chat_template.jinja") ||
            read_file(snapshot / "tokenizer_config.json", 64 << 20).find("\"chat_template\"") != std::string::npos);
  }

  // A weight file of the wrong size counts as missing.
  Paths missing(const Revision& revision, Paths weights) const {
    std::erase_if(weights, [&](const std::string& path) {
      return stays_inside(path) && size_of(cache_.snapshot(revision.commit) / path) == revision.files.at(path).size;
    });
    return weights;
  }

  HubModel describe(const Revision& revision, Path path, const Paths& weights) const {
    HubModel model{.path = std::move(path), .name = title_};
    for (const std::string& weight : weights) model.weight_bytes += checked_file(revision, weight).size;
    if (missing(revision, weights).empty()) return model;
    const auto starts = std::make_shared<FileStarts>();
    model.download = [lookup = *this, revision, weights, starts] {
      // A long download often ends in a signal, which would leave the folder behind.
      starts->discard();
      RemoteRepo remote = lookup.connect();
      lookup.fetch(remote, revision, weights, lookup.title_);
    };
    if (means_gguf(name_, revision.files)) {
      model.peek = [lookup = *this, revision, weights, starts](uint64_t bytes) {
        RemoteRepo remote = lookup.connect();
        return starts->extend(remote, revision, weights, bytes);
      };
    }
    return model;
  }

  RemoteRepo connect() const {
    if (settings_.offline) throw Unreachable("HF_HUB_OFFLINE forbids downloads; unset it and try again");
    return {settings_, name_.repo};
  }

  void fetch(RemoteRepo& remote, const Revision& revision, const Paths& paths, const std::string& title) const {
    fetch_files(remote, cache_, revision, paths, title);
    cache_.set_main(revision);
  }

  HubName name_;
  std::string title_;
  bool needs_weights_;
  HubSettings settings_;
  RepoCache cache_;
};

}  // namespace

bool is_hub_name(std::string_view name) {
  const HubName parsed = HubName::parse(name);
  const std::string_view repo = parsed.repo;
  const size_t slash = repo.find('/');
  if (slash == std::string_view::npos || !is_name_part(repo.substr(0, slash)) ||
      !is_name_part(repo.substr(slash + 1))) {
    return false;
  }
  // "models/llama.gguf" is a mistyped path, which should not be sent to the hub.
  return repo.size() == name.size() ? !repo.ends_with(".gguf") && !repo.ends_with(".safetensors")
                                    : is_word(parsed.type, "-._/+");
}

HubModel find_on_hub(std::string_view name, bool needs_weights) {
  if (!is_hub_name(name)) fail("'{}' is not a hub name, such as org/repo or org/repo:Q4_K_M", printable(name));
  return Lookup(name, needs_weights).find();
}

}  // namespace caravan
