#include <nlohmann/json.hpp>

#include "harness.h"
#include "targets.h"
#include "text/chat_template.h"
#include "text/jinja/from_json.h"
#include "text/jinja/template.h"

namespace caravan::fuzz {
namespace {

// Far below the real ones, so that a template which never ends costs little.
constexpr jinja::Limits kLimits{.steps = 30'000, .string_bytes = 1 << 16, .memory_bytes = 1 << 22};

constexpr std::string_view kVariables = R"({"bos_token": "<s>", "add_generation_prompt": true,
  "tools": [{"type": "function", "function": {"name": "f", "parameters": {"properties": {"a": {"type": "number"}}}}}],
  "messages": [{"role": "system", "content": " Be brief. "}, {"role": "user", "content": "Zürich?\n<s>"},
    {"role": "assistant", "content": "", "tool_calls": [{"id": "a1", "function": {"name": "f", "arguments": {"a": 1.5}}}]},
    {"role": "tool", "tool_call_id": "a1", "content": "wet"}, {"role": "assistant", "content": "Yes"}]})";

void check_marks(const MarkedText& text) {
  size_t end = 0;
  for (const ByteRange range : text.supplied) {
    require(end <= range.begin && range.begin <= range.end, "supplied ranges are sorted and disjoint");
    end = range.end;
  }
  require(end <= text.text.size(), "supplied ranges lie in their text");
}

}  // namespace

void jinja_template(std::string_view input) {
  static const Json json = parse_json(kVariables, "the variables");
  static const jinja::Value variables = jinja::from_json(json);
  succeeds([&] {
    check_marks(jinja::Template(input).render(variables.entries(), 0, kLimits));
    // Fitting a conversation to a template takes many renders, which only a chat template is worth.
    if (input.find("in messages") == std::string_view::npos) return;
    const RenderOptions options{.continues = input.size() % 2 == 0, .adapts = true};
    check_marks(ChatTemplate::from_gguf({}, std::string(input))->render(json["messages"], json["tools"], options));
  });
}

}  // namespace caravan::fuzz
