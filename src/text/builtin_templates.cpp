#include "text/builtin_templates.h"

#include <string>
#include <string_view>

#include "base/encoding.h"
#include "base/log.h"
#include "text/tokenizer_files.h"

namespace caravan {
namespace {

// Refuses what the formats below would leave out or misprint.
constexpr std::string_view kChecks = R"(
{%- for message in messages %}
  {%- if tools or message.tool_calls %}
    {{- raise_exception("the built-in template has no tools; give the model's own with --chat-template FILE") }}
  {%- elif message.content is not string %}
    {{- raise_exception('content must be a string') }}
  {%- endif %}
{%- endfor %})";

constexpr std::string_view kLlama3 = R"(
{{- bos_token }}
{%- for message in messages %}
  {{- '<|start_header_id|>' + message.role + '<|end_header_id|>\n\n' + message.content | trim + '<|eot_id|>' }}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- '<|start_header_id|>assistant<|end_header_id|>\n\n' }}
{%- endif %})";

constexpr std::string_view kLlama2 = R"(
{%- set has_system = messages[0].role == 'system' and messages | length > 1 %}
{%- for message in (messages[1:] if has_system else messages) %}
  {%- if message.role != ('user' if loop.index is odd else 'assistant') %}
    {{- raise_exception('after the system message, the user and the assistant must take turns') }}
  {%- elif message.role == 'user' %}
    {%- set lead = '<<SYS>>\n' + messages[0].content + '\n<</SYS>>\n\n' if has_system and loop.first else '' %}
    {{- bos_token }}
    {{- '[INST] ' + (lead + message.content) | trim + ' [/INST]' }}
  {%- else %}
    {{- ' ' + message.content | trim + ' ' + eos_token }}
  {%- endif %}
{%- endfor %})";

constexpr std::string_view kChatMl = R"(
{%- for message in messages %}
  {{- '<|im_start|>' + message.role + '\n' + message.content + '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- '<|im_start|>assistant\n' }}
{%- endif %})";

// Refusing a system message has it folded into the first user turn.
constexpr std::string_view kGemma = R"(
{{- bos_token }}
{%- for message in messages %}
  {%- if message.role == 'system' %}
    {{- raise_exception('the format has no system role') }}
  {%- endif %}
  {%- set speaker = 'model' if message.role == 'assistant' else 'user' %}
  {{- '<start_of_turn>' + speaker + '\n' + message.content | trim + '<end_of_turn>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- '<start_of_turn>model\n' }}
{%- endif %})";

constexpr std::string_view kMistral = R"(
{{- bos_token }}
{%- for message in messages %}
  {%- if message.role == 'system' %}
    {{- raise_exception('the format has no system role') }}
  {%- elif message.role == 'assistant' %}
    {{- ' ' + message.content | trim + eos_token }}
  {%- else %}
    {{- '[INST] ' + message.content + ' [/INST]' }}
  {%- endif %}
{%- endfor %})";

struct Format {
  std::string_view marker;
  std::string_view name;
  std::string_view body;
};

// Llama 2's has Mistral's marker too, and Phi-4's has ChatML's.
constexpr Format kFormats[] = {{"<|start_header_id|>", "Llama 3", kLlama3},
                               {"<<SYS>>", "Llama 2", kLlama2},
                               {"[INST]", "Mistral", kMistral},
                               {"<start_of_turn>", "Gemma", kGemma},
                               {"<|im_start|>user\n", "ChatML", kChatMl}};

std::string choose(std::string_view name, std::string_view body) {
  log_info("The model has no chat template, so Caravan's own for {} is used. A base model wants --raw.", name);
  return fmt::format("{}{}", kChecks.substr(1), body);
}

// Llama 2's base and chat models differ in nothing but their weights and the names of their folders.
bool is_named_for_chat(const Path& folder) {
  std::error_code ignored;
  Path named = std::filesystem::weakly_canonical(folder / "", ignored);
  if (!named.has_filename()) named = named.parent_path();
  // The hub's cache has models--ORG--NAME/snapshots/REVISION.
  if (named.parent_path().filename() == "snapshots") named = named.parent_path().parent_path();
  const std::string name = to_lower(named.filename().string());
  return name.find("chat") != std::string::npos || name.find("instruct") != std::string::npos;
}

}  // namespace

std::optional<std::string> builtin_template(const Path& folder) {
  const std::optional<TokenizerFile> file = find_tokenizer_file(folder);
  if (!file) return std::nullopt;
  if (file->kind == TokenizerFile::Kind::tiktoken) return choose("Llama 3", kLlama3);
  if (file->kind == TokenizerFile::Kind::sentencepiece && is_present(folder / "params.json") &&
      is_named_for_chat(folder)) {
    return choose("Llama 2", kLlama2);
  }
  return std::nullopt;
}

std::optional<std::string> builtin_template_like(std::string_view go_template) {
  for (const Format& format : kFormats) {
    if (go_template.find(format.marker) != std::string_view::npos) return choose(format.name, format.body);
  }
  log_info("Ollama keeps this model's chat template in a form that Caravan cannot use; see --chat-template.");
  return std::nullopt;
}

}  // namespace caravan
