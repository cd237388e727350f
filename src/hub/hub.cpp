#include "hub/hub.h"

#include <algorithm>
#include <memory>

#include "base/log.h"
#include "hub/fetch.h"
#include "hub/file_starts.h"
#include "hub/selection.h"

namespace caravan {
namespace {

// How sure we must be that a snapshot lacks nothing.
enum class Proof { needed, not_needed };

class Lookup {
 public:
  Lookup(const HubName& name, std::string title, Want want)
      : settings_(HubSettings::from_environment()),
        name_{RepoCache::spelling(settings_.cache, name.repo), name.type},
        title_(std::move(title)),
        want_(want),
        cache_(settings_.cache, name_.repo) {}

  HubModel find() const {
    if (want_ != Want::newest_model) {
      if (auto model = from_cache(Proof::needed)) return std::move(*model);
    }
    try {
      return from_hub();
    } catch (const Unreachable& error) {
      std::optional<HubModel> model = from_cache(Proof::not_needed);
      if (!model) fail("{} is neither a path here nor a whole model in the cache: {}", title_, error.what());
      log_info("Using the cached files of {}, which could not be checked against the hub: {}", title_, error.what());
      return std::move(*model);
    }
  }

  std::optional<HubModel> from_cache(Proof proof) const {
    for (const std::string& commit : cache_.commits()) {
      if (proof == Proof::needed && !cache_.was_main(commit)) continue;
      try {
        if (auto model = from_snapshot(commit, proof)) return model;
      } catch (const Error& error) {
        log_detail("The cache does not hold {}: {}", title_, error.what());
      }
    }
    return std::nullopt;
  }

 private:
  bool needs_weights() const { return want_ != Want::tokenizer; }

  HubModel from_hub() const {
    RemoteRepo remote = connect();
    log_info("Looking up {} on the hub", name_.repo);
    const Revision revision = remote.latest();
    const Form form = choose_form(name_, revision.files, cache_.present_files(revision.commit));
    if (needs_weights() && !is_file_form(form) && form != Form::none &&
        revision.files.contains("adapter_config.json") &&
        (revision.files.contains("adapter_model.safetensors") || revision.files.contains("adapter_model.bin"))) {
      fail("{} holds both a model and an adapter (LoRA), which Caravan would not apply. Use a merged version of it.",
           title_);
    }
    const Paths support = select_support(form, name_, revision.files);
    const bool is_tokenizer_alone = form == Form::none && !needs_weights() && !support.empty();
    if (!support.empty() && (form != Form::none || is_tokenizer_alone)) {
      fetch_files(remote, cache_, revision, support, "the configs and tokenizer of " + title_);
      // An older revision that is whole stays the main one until this one is whole too.
      if (!cache_.main_commit()) cache_.set_main(revision.commit);
    }
    const Paths weights =
        is_tokenizer_alone ? Paths{} : select_weights(form, name_, revision.files, cache_.snapshot(revision.commit));
    // A checkpoint has no config, and its layout reads only the file itself.
    if (form == Form::checkpoint) fetch_files(remote, cache_, revision, weights, title_);
    HubModel model = describe(revision, form, weights);
    if (!model.download) {
      cache_.save(revision);
      cache_.set_main(revision.commit);
    }
    return model;
  }

  std::optional<HubModel> from_snapshot(const std::string& commit, Proof proof) const {
    const Listing present = cache_.present_files(commit);
    const std::optional<Revision> saved = cache_.saved_revision(commit);
    const Revision revision = saved.value_or(Revision{commit, present});
    const Form form = choose_form(name_, revision.files, present);
    HubName name = name_;
    // The only file in a snapshot need not be the repository's only one.
    if (form == Form::gguf && name.type.empty() && !saved && proof == Proof::needed) name.type = kDefaultGgufType;

    const Paths support = select_support(form, name, revision.files);
    const bool is_complete = saved && missing(revision, support).empty();
    if (!is_file_form(form) && !is_complete) {
      if (!has_basics(present) || (proof == Proof::needed && (saved || !has_all_support(commit, form)))) {
        return std::nullopt;
      }
    }
    if (form == Form::none && !needs_weights() && !support.empty()) return describe(revision, form, {});
    const Paths weights = select_weights(form, name, revision.files, cache_.snapshot(commit));
    if ((needs_weights() || is_file_form(form)) && !missing(revision, weights).empty()) return std::nullopt;
    if (is_file_form(form) && saved && !is_complete) return std::nullopt;
    return describe(revision, form, weights);
  }

  bool has_basics(const Listing& present) const {
    return (present.contains("tokenizer.json") || present.contains("tokenizer.model") ||
            present.contains("merges.txt")) &&
           (!needs_weights() || present.contains("config.json") || present.contains("params.json"));
  }

  // For a snapshot with no saved listing. A model would run without these files, but with the wrong prompt or end
  // token.
  bool has_all_support(const std::string& commit, Form form) const {
    if (form == Form::meta) return true;
    const Path snapshot = cache_.snapshot(commit);
    const auto is_settled = [&](const char* path) {
      return is_present(snapshot / path) || cache_.is_marked_absent(commit, path);
    };
    return is_settled("tokenizer_config.json") && (!needs_weights() || is_settled("generation_config.json")) &&
           (is_settled("chat_template.jinja") ||
            read_file(snapshot / "tokenizer_config.json", 64 << 20).find("\"chat_template\"") != std::string::npos);
  }

  // A file of the wrong size counts as missing.
  Paths missing(const Revision& revision, Paths paths) const {
    std::erase_if(paths, [&](const std::string& path) {
      return stays_inside(path) && size_of(cache_.snapshot(revision.commit) / path) == revision.files.at(path).size;
    });
    return paths;
  }

  HubModel describe(const Revision& revision, Form form, const Paths& weights) const {
    HubModel model{.path = cache_.snapshot(revision.commit), .name = title_, .licence = revision.licence};
    for (const std::string& weight : weights) model.weight_bytes += checked_file(revision, weight).size;
    if (is_file_form(form)) model.path /= weights.front();
    if (missing(revision, weights).empty()) return model;

    const auto starts = std::make_shared<FileStarts>();
    model.download = [lookup = *this, revision, weights, starts] {
      // A long download often ends in a signal, which would leave the folder behind.
      starts->discard();
      RemoteRepo remote = lookup.connect();
      fetch_files(remote, lookup.cache_, revision, weights, lookup.title_);
      lookup.cache_.set_main(revision.commit);
    };
    if (form == Form::gguf) {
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

  HubSettings settings_;
  HubName name_;
  std::string title_;
  Want want_;
  RepoCache cache_;
};

}  // namespace

HubModel find_on_hub(const HubName& name, const std::string& title, Want want) {
  return Lookup(name, title, want).find();
}

std::optional<HubModel> find_in_cache(const HubName& name) {
  return Lookup(name, name.text(), Want::model).from_cache(Proof::not_needed);
}

}  // namespace caravan
