#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "text/chat_template.h"
#include "text/chat_template_messages.h"

// Finds out what a template does with tools, and makes up for what it leaves out.
namespace caravan::conversation {

struct ToolSupport {
  ToolFormat format = ToolFormat::described;
  bool prints_calls = false;
  bool prints_results = false;
  bool reads_results_from_call = false;  // as its message's `tool_responses`, like Gemma 4's first template
};

// `render` takes messages and tools, and may throw. Many templates read `tools` and the calls in ways that their source
// does not show, so this renders a sample.
ToolSupport probe_tools(std::string_view source,
                        const std::function<std::string(const Messages&, const jinja::Value&)>& render);

// The conversation in a form that loses no tool, call or result in such a template. Content must be strings.
// The template must then be given `tools_for_template`, and what it prints be passed to `with_calls_as_written`.
Messages with_tools_adapted(const Messages& messages, const jinja::Value& tools, const ToolSupport& support);
jinja::Value tools_for_template(const jinja::Value& tools, ToolFormat format);

}  // namespace caravan::conversation
