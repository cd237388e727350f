#include "runtime/locate.h"

#include "base/error.h"

namespace caravan {

HubModel locate(const std::string& name, bool needs_weights) {
  const Path path(name);
  if (is_present(path)) return {.path = path, .name = name};
  if (path.extension() != ".gguf" && is_hub_name(name)) return find_on_hub(name, needs_weights);
  fail(
      "There is no file or folder \"{}\". A model is a GGUF file, a Hugging Face folder, or a hub name such as "
      "HuggingFaceTB/SmolLM2-1.7B-Instruct.",
      name);
}

}  // namespace caravan
