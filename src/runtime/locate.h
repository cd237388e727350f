#pragma once

#include <optional>
#include <string>

#include "hub/hub.h"
#include "hub/ollama.h"

namespace caravan {

// Finds the model that the user means by `name`: a path, which is returned as it is; a model in an Ollama store; an
// alias; a hub name or the address of a hub page. Makes no connection if the model is on this machine.
// Without `needs_weights`, a tokenizer alone will do.
HubModel locate(const std::string& name, bool needs_weights);
// The same, but asks the hub for its newest revision even if the cache holds one.
HubModel locate_newest(const std::string& name);

// What a name means, which is the same to every command. With neither of the two, it is a path.
struct Meaning {
  std::string title;
  std::optional<OllamaModel> in_ollama;
  std::optional<HubName> on_hub;  // used only if the model is not in Ollama's store
};

// Never connects. Throws, with near matches, if the name means nothing.
Meaning meaning_of(const std::string& name);

}  // namespace caravan
