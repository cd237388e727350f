#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

// Ollama's stores, which are only ever read.

namespace caravan {

struct OllamaModel {
  std::string name;  // as `ollama list` shows it
  Path path;         // a GGUF file
  uint64_t bytes = 0;
  std::optional<Path> licence_text;
  std::optional<Path> go_template;
  bool has_adapter = false;
  bool has_system_prompt = false;

  std::string licence() const;  // the first line of its text; may be empty
  // Why Caravan does not run it, as far as its name and its layers say.
  std::optional<std::string> refusal() const;
};

// Those whose weights are whole. Of two with one name, the one in the store that Ollama itself would use.
std::vector<OllamaModel> ollama_models();

// By Ollama's own name for it, in either case, or by another spelling of the same alias or hub name.
std::optional<OllamaModel> find_in_ollama(std::string_view name);

}  // namespace caravan
