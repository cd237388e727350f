#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "base/file.h"

namespace caravan {

// A model in the shared Hugging Face cache whose weights may not be there yet, so that it can be planned first.
struct HubModel {
  Path path;                       // a folder that holds the configs and the tokenizer, or a GGUF file
  uint64_t weight_bytes = 0;       // the size of all its weight files
  std::function<void()> download;  // fetches the missing weights; empty if none is missing
};

// Whether `name` has the form org/repo or org/repo:TYPE.
bool is_hub_name(std::string_view name);
// Makes no connection if the cache holds the whole model, or all but its weights when those are not needed.
// A GGUF file holds its own tokenizer, so without `needs_weights` it is fetched at once.
HubModel find_on_hub(std::string_view name, bool needs_weights);

}  // namespace caravan
