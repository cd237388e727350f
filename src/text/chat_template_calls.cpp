#include "text/chat_template_calls.h"

#include <algorithm>

#include "base/error.h"
#include "text/jinja/print.h"
#include "text/jinja/text_builder.h"

namespace caravan::conversation {
namespace {

using jinja::Kind;
using jinja::TextBuilder;
using jinja::Value;

struct Call {
  Value function;
  Value content;  // that came just before it
};

std::vector<Call> all_calls(const Messages& messages) {
  std::vector<Call> calls;
  for (const Value& message : messages) {
    Value content = field(message, "content");
    for (const Value& call : calls_of(message))
      calls.push_back({function_of(call), std::exchange(content, Value::own(""))});
  }
  return calls;
}

// Where the template itself wrote `tag`.
std::vector<size_t> own_places(const MarkedText& prompt, std::string_view tag) {
  std::vector<size_t> places;
  auto range = prompt.supplied.begin();
  for (size_t at = prompt.text.find(tag); at != std::string::npos; at = prompt.text.find(tag, at + 1)) {
    while (range != prompt.supplied.end() && range->end <= at) ++range;
    if (range == prompt.supplied.end() || range->begin >= at + tag.size()) places.push_back(at);
  }
  return places;
}

// The place of each call's tag. Any earlier ones are in the template's instructions.
std::vector<size_t> call_places(const MarkedText& prompt, std::string_view tag, size_t calls) {
  const std::vector<size_t> places = own_places(prompt, tag);
  if (places.size() < calls)
    fail("the chat template leaves out a tool call; only the assistant's messages can have one");
  return {places.end() - static_cast<ptrdiff_t>(calls), places.end()};
}

MarkedText mend_gemma(const MarkedText& prompt, const std::vector<Call>& calls, bool skips_thought) {
  const std::vector<size_t> places = call_places(prompt, "<|tool_call>", calls.size());
  TextBuilder out;
  size_t copied = 0;
  for (size_t i = 0; i < calls.size(); ++i) {
    out.append(prompt, copied, places[i]);
    copied = places[i];
    const bool starts_turn = std::string_view(prompt.text).substr(0, copied).ends_with("<|turn>model\n");
    if (skips_thought && starts_turn) out.append(kEmptyThought);
    out.append(calls[i].content.text());
  }
  out.append(prompt, copied, prompt.text.size());
  return out.take();
}

// Text is as the model wrote it. A dialect that sends an object has lost the spaces, of which the model writes none.
Value written_arguments(const Value& arguments) {
  if (!arguments.truthy()) return Value::own("{}");
  if (arguments.is(Kind::kString)) return arguments;
  return to_json(arguments, {.item_separator = {",", {}}, .key_separator = {":", {}}});
}

MarkedText mend_harmony(const MarkedText& prompt, const std::vector<Call>& calls) {
  const std::vector<size_t> ends = call_places(prompt, "<|call|>", calls.size());
  const std::vector<size_t> starts = own_places(prompt, "<|start|>");
  TextBuilder out;
  size_t copied = 0;
  for (size_t i = 0; i < calls.size(); ++i) {
    const auto next_start = std::ranges::lower_bound(starts, ends[i]);
    if (next_start == starts.begin() || next_start[-1] < copied)
      fail("the chat template starts no message for a tool call");
    out.append(prompt, copied, next_start[-1]);
    copied = ends[i];
    if (calls[i].content.truthy()) {
      out.append("<|start|>assistant<|channel|>commentary<|message|>");
      out.append(calls[i].content.text());
      out.append("<|end|>");
    }
    out.append("<|start|>assistant<|channel|>commentary to=functions.");
    out.append(field(calls[i].function, "name").text());
    out.append(" <|constrain|>json<|message|>");
    out.append(written_arguments(field(calls[i].function, "arguments")).text());
  }
  out.append(prompt, copied, prompt.text.size());
  return out.take();
}

}  // namespace

MarkedText with_calls_as_written(MarkedText prompt, const Messages& messages, ToolFormat format, bool skips_thought) {
  if (format == ToolFormat::gemma4) return mend_gemma(prompt, all_calls(messages), skips_thought);
  if (format == ToolFormat::harmony) return mend_harmony(prompt, all_calls(messages));
  return prompt;
}

}  // namespace caravan::conversation
