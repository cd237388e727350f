#pragma once

#include <memory>
#include <optional>
#include <string>

#include "formats/gguf.h"
#include "hub/hub.h"
#include "model/spec.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace caravan {

// A model's files, as a GGUF file or a Hugging Face folder, here or on the hub. Each part is read when asked for.
class ModelFiles {
 public:
  ModelFiles(const std::string& name, bool needs_weights);

  // The size of the weights if they are still to be downloaded, and else 0.
  uint64_t missing_bytes() const { return location_.download ? location_.weight_bytes : 0; }
  bool is_folder() const { return is_folder_; }
  // A folder's spec, from its config, and the tensors that it implies. Needs no weights.
  std::pair<ModelSpec, TensorTable> outline() const;

  void download();
  // The source has GGUF's names and conventions, and matches the spec.
  std::pair<ModelSpec, std::unique_ptr<TensorSource>> open();

  Tokenizer tokenizer();
  std::optional<ChatTemplate> chat_template(const std::optional<std::string>& replacement);

 private:
  const Metadata& metadata();

  HubModel location_;
  bool is_folder_ = false;
  std::optional<Metadata> metadata_;
};

}  // namespace caravan
