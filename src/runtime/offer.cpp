#include "runtime/offer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <mutex>

#include "base/encoding.h"
#include "hub/aliases.h"
#include "model/pooling.h"
#include "model/tensor_totals.h"
#include "runtime/catalog.h"
#include "runtime/model_files.h"
#include "runtime/plan_text.h"

namespace caravan {
namespace {

constexpr size_t kMostNameBytes = 512;
constexpr size_t kMostNamesShown = 8;

int64_t modified_at(const Path& path) {
  std::error_code error;
  const auto time = std::filesystem::last_write_time(path, error);
  if (error) return 0;
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::round<std::chrono::seconds>(now + (time - decltype(time)::clock::now())).count();
}

bool is_same_file(const Path& left, const Path& right) {
  std::error_code ignored;
  return std::filesystem::equivalent(left, right, ignored);
}

std::vector<CatalogEntry> ready_models() {
  std::vector<CatalogEntry> entries = catalog();
  std::erase_if(entries, [](const CatalogEntry& entry) {
    return entry.store == "copy" || entry.state != "ready" || !entry.obstacle.empty();
  });
  return entries;
}

std::string_view without_latest(std::string_view name) {
  constexpr std::string_view kTag = ":latest";
  return name.ends_with(kTag) ? name.substr(0, name.size() - kTag.size()) : name;
}

std::optional<HubName> hub_name_of(std::string_view name) {
  if (name.size() > kMostNameBytes) return std::nullopt;
  if (const std::optional<AliasChoice> alias = find_alias(name)) return alias->hub_name();
  return HubName::parse(without_latest(name));
}

bool is_called(const std::string& known, std::string_view name) {
  if (to_lower(without_latest(known)) == to_lower(without_latest(name))) return true;
  const std::optional<HubName> known_on_hub = hub_name_of(known);
  const std::optional<HubName> named_on_hub = hub_name_of(name);
  return known_on_hub && named_on_hub && to_lower(known_on_hub->text()) == to_lower(named_on_hub->text());
}

// What apps ask for when they are told nothing but an address.
bool is_hosted_name(std::string_view name) {
  return name == "default" || name.starts_with("claude-") || (name.starts_with("gpt-") && !name.starts_with("gpt-oss"));
}

OfferedModel offered(const CatalogEntry& entry) {
  return {entry.name, entry.name, entry.bytes, modified_at(entry.path), entry.only_embeds};
}

}  // namespace

Offer::Offer(const std::string& first) {
  if (first.empty()) return;
  const ModelFiles files(first, true);
  first_path_ = files.path();
  first_ = {files.short_name(), first, files.missing_bytes(), modified_at(first_path_)};
  if (first_->bytes == 0) {
    for (const Path& file : files.weight_files()) first_->bytes += size_of(file).value_or(0);
  }
  if (!is_present(first)) return;
  // A folder in the Hugging Face cache is named after a commit.
  for (const CatalogEntry& entry : ready_models()) {
    if (is_same_file(entry.path, first_path_)) first_->name = entry.name;
  }
}

bool Offer::is_first(const CatalogEntry& entry) const {
  return first_ && (is_same_file(entry.path, first_path_) || is_called(first_->name, entry.name));
}

std::vector<OfferedModel> Offer::models() const {
  std::vector<OfferedModel> models;
  if (first_) models.emplace_back(*first_).only_embeds = only_embeds_at(first_path_);
  for (const CatalogEntry& entry : ready_models()) {
    if (!is_first(entry)) models.push_back(offered(entry));
  }
  return models;
}

OfferedModel Offer::find(std::string_view name) const {
  if (first_ && (name.empty() || is_called(first_->name, name))) return *first_;
  const std::vector<CatalogEntry> entries = ready_models();
  // An Ollama model and a download may answer to one alias.
  auto found = std::ranges::find(entries, name, &CatalogEntry::name);
  if (found == entries.end()) {
    found = std::ranges::find_if(entries, [&](const CatalogEntry& entry) { return is_called(entry.name, name); });
  }
  if (found != entries.end()) return is_first(*found) ? *first_ : offered(*found);
  if (first_ && is_hosted_name(name)) return *first_;

  std::vector<std::string> names;
  if (first_) names.push_back(first_->name);
  for (const CatalogEntry& entry : entries) {
    if (!is_first(entry) && names.size() < kMostNamesShown) names.push_back(entry.name);
  }
  throw UnknownModel(fmt::format(
      "{} {}",
      name.empty() ? "The request names no model." : fmt::format("The model \"{}\" was not found.", printable(name)),
      names.empty() ? "This server has none yet; download one with `caravan pull`."
                    : fmt::format("This server offers {}; `caravan pull` adds more.", fmt::join(names, ", "))));
}

ModelDetails Offer::describe(const OfferedModel& model) const {
  // A header has many megabytes.
  static std::mutex one_at_a_time;
  const std::lock_guard lock(one_at_a_time);
  const ModelFiles files(model.source, true);
  const auto [spec, tensors] = files.outline();
  ModelDetails details{.family = spec.family,
                       .is_gguf = files.is_gguf(),
                       .type = type_name({.tensors = tensors}),
                       .parameters = parameter_count(tensors),
                       .width = spec.width,
                       .layers = static_cast<int>(spec.layers.size()),
                       .trained_context = spec.trained_context,
                       .licence = files.licence().value_or(""),
                       .only_embeds = only_embeds(spec)};
  if (details.only_embeds) return details;
  if (const std::optional<ChatTemplate> found = files.chat_template(std::nullopt)) {
    details.chat_template = found->source();
  }
  return details;
}

std::string Offer::pull(std::string_view name, const ProgressWatcher& watch) const {
  const std::optional<HubName> on_hub = hub_name_of(name);
  if (!on_hub) {
    if (const auto refusal = name.size() > kMostNameBytes ? std::nullopt : refusal_of(name)) throw Error(*refusal);
    // Clients pull a model to make sure that it is there.
    for (const OfferedModel& model : models()) {
      if (is_called(model.name, name)) return model.name;
    }
    throw UnknownModel(fmt::format(
        "The model \"{}\" was not found: a download is named by an alias such as llama3.2:1b, or as org/repo.",
        printable(name)));
  }
  const std::optional<AliasChoice> alias = alias_of(*on_hub);
  std::string title = alias ? alias->name() : on_hub->text();
  const WatchProgress watching(watch);
  ModelFiles files(find_on_hub(*on_hub, title, Want::newest_model));
  // A model that cannot run should cost no download.
  files.outline();
  files.tokenizer();
  files.download();
  for (const CatalogEntry& entry : ready_models()) {
    if (is_same_file(entry.path, files.path())) return is_first(entry) ? first_->name : entry.name;
  }
  return title;
}

}  // namespace caravan
