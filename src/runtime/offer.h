#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "hub/progress.h"
#include "runtime/catalog.h"

namespace caravan {

// No model of that name is on offer.
class UnknownModel : public Error {
 public:
  using Error::Error;
};

struct OfferedModel {
  std::string name;    // what clients say; never a path
  std::string source;  // what the loader is given; never shown to clients
  uint64_t bytes = 0;
  int64_t modified = 0;      // seconds since 1970
  bool only_embeds = false;  // set in Offer::models
};

struct ModelDetails {
  std::string family;
  bool is_gguf = false;
  std::string type;  // as stored: "q4_k", "bf16"
  uint64_t parameters = 0;
  int width = 0;
  int layers = 0;
  int trained_context = 0;
  std::string chat_template;  // Jinja; empty if it has none
  std::string licence;
  bool only_embeds = false;
};

// The models that a request may name: the one given at the start, and those that `caravan list` shows as ready. Safe
// from several threads.
class Offer {
 public:
  // `first` is anything that `caravan run` takes, or empty. Throws if it means nothing.
  explicit Offer(const std::string& first);

  // The first model first.
  std::vector<OfferedModel> models() const;
  // Takes any case, an alias's other spellings and an added ":latest". An empty name means the first model, and so
  // do "default" and the names of OpenAI's and Anthropic's own models.
  OfferedModel find(std::string_view name) const;
  ModelDetails describe(const OfferedModel& model) const;
  // Downloads an alias or a hub name, and returns its name in the offer. `watch` is called on this thread, and may
  // throw to stop the download. Any other kind of name must be on offer already.
  std::string pull(std::string_view name, const ProgressWatcher& watch) const;

  const std::optional<OfferedModel>& first() const { return first_; }

 private:
  bool is_first(const CatalogEntry& entry) const;

  std::optional<OfferedModel> first_;
  Path first_path_;
};

}  // namespace caravan
