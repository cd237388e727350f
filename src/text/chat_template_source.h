#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/file.h"
#include "formats/gguf.h"

namespace caravan {

// What a model's files say about its chat template.
struct ChatTemplateSource {
  std::map<std::string, std::string> templates;  // Jinja by name; "default" and "tool_use" are used
  std::map<std::string, std::string> tokens;     // bos_token and the like

  // With a `replacement`, the model's own templates are not read.
  static ChatTemplateSource from_folder(const Path& folder, const std::optional<std::string>& replacement);
  static ChatTemplateSource from_gguf(const Metadata& metadata, const std::optional<std::string>& replacement);
};

}  // namespace caravan
