#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "base/file.h"

namespace caravan {

// Where a model's files are. Its weights may not be there yet, so that it can be planned first.
struct HubModel {
  Path path;                       // a folder that holds the configs and the tokenizer, or a GGUF file
  uint64_t weight_bytes = 0;       // the size of all its weight files
  std::function<void()> download;  // fetches the missing weights; empty if none is missing
  std::string name;                // the usual spelling of the alias or hub name, or the path as it was given
  std::string licence;             // as the hub or Ollama states it; may be empty
  // Set only for a GGUF model that is still to be downloaded. Puts the first `bytes` of every part, under the parts'
  // own names, in a temporary folder, and returns the first part's path. A later call fetches only what it adds. The
  // folder lasts until `download` is called or the last copy of this is destroyed.
  std::function<Path(uint64_t bytes)> peek;
};

// Whether `name` has the form org/repo or org/repo:TYPE.
bool is_hub_name(std::string_view name);
// Makes no connection if the cache holds the whole model, or all but its weights when those are not needed.
// A GGUF file holds its own tokenizer, so without `needs_weights` it is fetched at once.
HubModel find_on_hub(std::string_view name, bool needs_weights);

}  // namespace caravan
