#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/file.h"
#include "base/json.h"
#include "formats/gguf.h"
#include "text/marked_text.h"

namespace caravan {

// How a model writes tool calls.
enum class ToolFormat {
  described,  // the template has no tools, or none of the formats below, so the system prompt asks for Hermes's
  hermes,
  llama3,
  mistral_list,   // [TOOL_CALLS] and a JSON array
  mistral_named,  // [TOOL_CALLS]name[ARGS]{...}
  granite,
  qwen_xml,  // <tool_call><function=name><parameter=key>
  gemma4,    // <|tool_call>call:name{key:value}
  harmony,   // a message to=functions.name
};

// What the id of a tool call is made of.
inline constexpr std::string_view kIdCharacters = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

struct RenderOptions {
  const Json* variables = nullptr;  // an object of more for the template, whose strings are the caller's text
  bool continues = false;           // the prompt ends inside the last message, which is the assistant's
  bool adapts = false;              // no tool, call or result is lost, even where transformers would lose it
};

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
  MarkedText render(const Json& messages, const Json& tools, const RenderOptions& options = {}) const;
  ToolFormat tool_format() const;

 private:
  struct Parts;
  explicit ChatTemplate(std::shared_ptr<const Parts> parts);

  std::shared_ptr<const Parts> parts_;
};

}  // namespace caravan
