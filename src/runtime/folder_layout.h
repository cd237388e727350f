#pragma once

#include "runtime/layout.h"

namespace caravan {

// A layout whose tokenizer, template and model card are files of their own in a folder.
class FolderLayout : public Layout {
 public:
  Tokenizer tokenizer() override;
  std::optional<ChatTemplate> chat_template(const std::optional<std::string>& replacement) override;
  Metadata tokenizer_keys() override;
  std::optional<std::string> licence() override;

 protected:
  explicit FolderLayout(Path text_folder) : text_folder_(std::move(text_folder)) {}

 private:
  Path text_folder_;
};

bool has_tokenizer(const Path& folder);

// The tensors that `spec` calls for, all of one type.
Outline implied_outline(ModelSpec spec, WeightType type);
Outline outline_of(OpenModel model);

}  // namespace caravan
