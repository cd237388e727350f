#pragma once

#include "runtime/layout.h"

namespace caravan {

// A model's files in any layout, here or on the hub. Each part is read when asked for.
class ModelFiles {
 public:
  ModelFiles(const std::string& name, bool needs_weights);
  explicit ModelFiles(HubModel location);

  // The usual spelling of an alias or a hub name, or the path as it was given.
  const std::string& name() const { return location_.name; }
  // The same, but a path without its folders and suffix.
  std::string short_name() const;
  // The folder, or the file of a model that is one file. It may be still to be downloaded.
  Path path() const { return layout_->path(); }
  bool is_gguf() const { return layout_->is_gguf(); }
  // The size of the weights if they are still to be downloaded, and else 0.
  uint64_t missing_bytes() const { return location_.download ? location_.weight_bytes : 0; }

  // The spec, and the tensors in GGUF's names. A config or a header is enough, and no weights are downloaded. Where
  // the weights are here, it is what open() gives.
  Outline outline() const { return layout_->outline(); }

  void download();
  // The source has GGUF's names and conventions, and matches the spec.
  OpenModel open() { return layout_->open(); }
  // Every file that the weights and the spec come from, in a fixed order. Call it after download().
  std::vector<Path> weight_files() const { return layout_->weight_files(); }

  Tokenizer tokenizer() const { return layout_->tokenizer(); }
  std::optional<ChatTemplate> chat_template(const std::optional<std::string>& replacement) const {
    return layout_->chat_template(replacement);
  }
  std::optional<std::string> licence() const;
  // For writing a GGUF file: general.name, general.license if known, and tokenizer.* if there is a tokenizer.
  Metadata text_keys() const;

 private:
  HubModel location_;
  std::unique_ptr<Layout> layout_;
};

}  // namespace caravan
