#pragma once

#include "runtime/layout.h"

namespace caravan {

// A layout whose tokenizer, template and model card are files of their own in a folder.
class FolderLayout : public Layout {
 public:
  Outline outline() final;
  OpenModel open() final;

  Tokenizer tokenizer() override;
  std::optional<ChatTemplate> chat_template(const std::optional<std::string>& replacement) override;
  Metadata tokenizer_keys() override;
  std::optional<std::string> licence() override;

 protected:
  explicit FolderLayout(Path text_folder) : text_folder_(std::move(text_folder)) {}

 private:
  // Empty if the weights are here to be asked.
  virtual std::optional<Outline> outline_without_weights() = 0;
  virtual OpenModel load() = 0;

  Path text_folder_;
  // Loading may compare two large matrices to see whether they are tied, so outline() and open() share one load.
  std::optional<Outline> outline_;
  std::optional<OpenModel> unclaimed_;
};

bool has_tokenizer(const Path& folder);

// The tensors that `spec` calls for, all of one type.
Outline implied_outline(ModelSpec spec, WeightType type);

}  // namespace caravan
