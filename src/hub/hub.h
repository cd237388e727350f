#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "base/file.h"
#include "hub/names.h"

namespace caravan {

// Where a model's files are. Its weights may not be there yet, so that it can be planned first.
struct HubModel {
  Path path;                        // a folder that holds the configs and the tokenizer, or a GGUF file
  uint64_t weight_bytes = 0;        // the size of all its weight files
  std::function<void()> download;   // fetches the missing weights; empty if none is missing
  std::string name;                 // the usual spelling of the alias or hub name, or the path as it was given
  std::string licence;              // as the hub or Ollama states it; may be empty
  std::optional<Path> go_template;  // the chat template that Ollama keeps beside the file
  // Set only for a GGUF model that is still to be downloaded. Puts the first `bytes` of every part, under the parts'
  // own names, in a temporary folder, and returns the first part's path. A later call fetches only what it adds. The
  // folder lasts until `download` is called or the last copy of this is destroyed.
  std::function<Path(uint64_t bytes)> peek;
};

enum class Want {
  tokenizer,  // and the template
  model,
  newest_model,  // asks the hub even if the model is here
};

// Fetches configs and tokenizers, and no weights but a llama2.c checkpoint. Makes no connection if the cache holds what
// is wanted. `title` names the model for the user.
HubModel find_on_hub(const HubName& name, const std::string& title, Want want);
// The whole model, if the cache holds it. Never connects.
std::optional<HubModel> find_in_cache(const HubName& name);

}  // namespace caravan
