#pragma once

#include <string>

#include "hub/hub.h"

namespace caravan {

// Finds the model that the user means by `name`: a path, which is returned as it is; a model in an Ollama store; an
// alias; a hub name or the address of a hub page. Makes no connection if the model is on this machine, and fetches no
// weights. Without `needs_weights`, a tokenizer alone will do.
HubModel locate(const std::string& name, bool needs_weights);

}  // namespace caravan
