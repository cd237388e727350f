#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/file.h"
#include "base/json.h"
#include "formats/gguf.h"
#include "text/marked_text.h"

namespace caravan {

// Immutable, and safe from several threads.
class ChatTemplate {
 public:
  // Empty if the model has no template. `replacement` is Jinja source to use in place of the model's own.
  static std::optional<ChatTemplate> from_folder(const Path& folder, const std::optional<std::string>& replacement);
  static std::optional<ChatTemplate> from_gguf(const Metadata& metadata, const std::optional<std::string>& replacement);

  // The Jinja source that renders a conversation without tools; empty if the model has one only for tools.
  const std::string& source() const;
  // The tokenizer.chat_template keys from which `from_gguf` makes this template again, beside a tokenizer's keys.
  Metadata gguf_keys() const;

  // The prompt, ready for the reply. `messages` is an array in OpenAI's form; `tools` is an array or null.
  MarkedText render(const Json& messages, const Json& tools) const;

 private:
  struct Parts;
  explicit ChatTemplate(std::shared_ptr<const Parts> parts);

  std::shared_ptr<const Parts> parts_;
};

}  // namespace caravan
