#include "text/chat_template_tools.h"

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <map>
#include <utility>

#include "text/jinja/from_json.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/text_builder.h"

namespace caravan::conversation {
namespace {

using jinja::Kind;
using jinja::TextBuilder;
using jinja::Value;

constexpr std::string_view kSampleTools = R"([{"type": "function", "function": {
  "name": "sample_tool", "description": "sample_purpose", "parameters": {"type": "object", "required": ["key"],
  "properties": {"key": {"type": "string", "description": "A key."}}}}}])";

constexpr std::string_view kSampleMessages = R"([{"role": "user", "content": "Go."},
  {"role": "assistant", "content": "", "tool_calls": [{"id": "sample123", "type": "function",
   "function": {"name": "sample_call", "arguments": {"key": "value"}}}]},
  {"role": "tool", "tool_call_id": "sample123", "content": "sample_result"}])";

// How each format prints the sample's call, without white space.
constexpr std::pair<std::string_view, ToolFormat> kSampleCalls[] = {
    {R"(<tool_call>{"name":"sample_call","arguments":{)", ToolFormat::hermes},
    {R"(<|end_header_id|>{"name":"sample_call","parameters":{)", ToolFormat::llama3},
    {R"(<|python_tag|>{"name":"sample_call","parameters":{)", ToolFormat::llama3},
    {R"([TOOL_CALLS][{"name":"sample_call")", ToolFormat::mistral_list},
    {"[TOOL_CALLS]sample_call[ARGS]", ToolFormat::mistral_named},
    {"[TOOL_CALLS]sample_call[CALL_ID]", ToolFormat::mistral_named},
    {"<tool_call><function=sample_call><parameter=key>value</parameter></function></tool_call>", ToolFormat::qwen_xml},
    {R"(<|tool_call>call:sample_call{key:<|"|>value<|"|>}<tool_call|>)", ToolFormat::gemma4},
    {"to=functions.sample_call", ToolFormat::harmony}};

constexpr std::string_view kBeforeTools = "You can call these functions:\n<tools>\n";
constexpr std::string_view kAfterTools = R"(</tools>

To call a function, answer in this form, once for each call:
<tool_call>
{"name": "the function's name", "arguments": {"a parameter": "its value"}}
</tool_call>
Each result comes back in <tool_response> tags. If you need no function, or have the results, answer in plain words.)";

Value make_message(std::string_view role, const Value& content) {
  return with_field(with_field(Value::dict(jinja::Dict::make()), "role", Value::own(role)), "content", content);
}

Value without_field(const Value& owner, std::string_view name) {
  auto entries = jinja::Dict::make();
  for (const auto& [key, value] : owner.entries()) {
    if (key.bytes() != name) entries->set(key, value);
  }
  return Value::dict(std::move(entries));
}

bool is_result(const Value& message) { return has_role(message, "tool function ipython"); }

// Clients send arguments as JSON text, which templates would quote again. Those of a call that was cut off stay text.
Value parsed_arguments(const Value& arguments) {
  if (!arguments.truthy()) return Value::dict(jinja::Dict::make());
  if (!arguments.is(Kind::kString)) return arguments;
  try {
    return jinja::from_json_text(arguments.bytes(), "arguments");
  } catch (const Error&) {
    return arguments;
  }
}

// Mistral's templates print the function as it is, so it gets these two fields, in this order.
Value in_standard_form(const Value& call) {
  const Value given = function_of(call);
  Value function = with_field(Value::dict(jinja::Dict::make()), "name", field(given, "name"));
  function = with_field(function, "arguments", parsed_arguments(field(given, "arguments")));
  return with_field(with_field(call, "type", Value::own("function")), "function", function);
}

Messages with_standard_calls(Messages messages) {
  for (Value& message : messages) {
    std::vector<Value> calls = calls_of(message);
    std::ranges::transform(calls, calls.begin(), in_standard_form);
    message = calls.empty() ? without_field(message, "tool_calls")
                            : with_field(message, "tool_calls", Value::list(std::move(calls)));
    if (is_result(message)) message = with_field(message, "role", Value::own("tool"));
  }
  return messages;
}

// Nine letters and digits. The same id gives the same one in every request, which keeps the prefix cache.
Value mistral_id(std::string_view id) {
  const auto is_plain = [](unsigned char byte) { return std::isalnum(byte) != 0; };
  if (id.size() == 9 && std::ranges::all_of(id, is_plain)) return Value::supplied(id);
  uint64_t hash = 0xCBF29CE484222325;  // FNV-1a
  for (const unsigned char byte : id) hash = (hash ^ byte) * 0x100000001B3;
  std::string made;
  for (; made.size() < 9; hash /= kIdCharacters.size()) made += kIdCharacters[hash % kIdCharacters.size()];
  return Value::supplied(made);
}

// A result with no id, as Ollama's clients send, answers the call at its own position.
Messages with_mistral_ids(Messages messages) {
  const auto convert = [](const Value& id, const std::string& otherwise) {
    return mistral_id(id.is(Kind::kString) && id.truthy() ? id.bytes() : otherwise);
  };
  std::vector<Value> calls;
  size_t answered = 0;
  for (size_t i = 0; i < messages.size(); ++i) {
    Value& message = messages[i];
    if (is_result(message)) {
      const std::string id = answered < calls.size() ? field(calls[answered++], "id").bytes() : std::to_string(i);
      message = with_field(message, "tool_call_id", convert(field(message, "tool_call_id"), id));
      continue;
    }
    calls = calls_of(message);
    answered = 0;
    for (size_t k = 0; k < calls.size(); ++k) {
      calls[k] = with_field(calls[k], "id", convert(field(calls[k], "id"), fmt::format("{}.{}", i, k)));
    }
    if (!calls.empty()) message = with_field(message, "tool_calls", Value::list(calls));
  }
  return messages;
}

// Mistral's templates refuse a user's turn straight after results, which agents often send.
Messages with_results_acknowledged(const Messages& messages) {
  Messages result;
  for (const Value& message : messages) {
    if (!result.empty() && is_result(result.back()) && has_role(message, "user")) {
      result.push_back(make_message("assistant", Value::own("OK.")));
    }
    result.push_back(message);
  }
  return result;
}

// Llama 3's and gpt-oss's templates take one call a turn, and print no ids, so each is put just before its result.
Messages with_one_call_a_turn(const Messages& messages) {
  Messages result;
  for (auto next = messages.begin(); next != messages.end();) {
    const Value& message = *next++;
    const std::vector<Value> calls = calls_of(message);
    if (calls.size() < 2) {
      result.push_back(message);
      continue;
    }
    std::multimap<std::string, Value> answers;  // by id, and in their order where they have none
    const auto id_in = [](const Value& id) { return id.is(Kind::kString) ? id.bytes() : std::string(); };
    for (; next != messages.end() && is_result(*next); ++next) {
      answers.emplace(id_in(field(*next, "tool_call_id")), *next);
    }
    for (const Value& call : calls) {
      const Value turn = &call == calls.data() ? message : make_message("assistant", Value::own(""));
      result.push_back(with_field(turn, "tool_calls", Value::list({call})));
      const std::string id = id_in(field(call, "id"));
      const auto [first, last] = answers.equal_range(answers.contains(id) ? id : "");
      if (first != last) result.push_back(answers.extract(first).mapped());
    }
    for (const auto& [id, answer] : answers) result.push_back(answer);
  }
  return result;
}

// The XML templates can print only an object, which the arguments of a call that was cut off are not.
Messages with_stray_arguments_wrapped(Messages messages) {
  for (Value& message : messages) {
    std::vector<Value> calls = calls_of(message);
    for (Value& call : calls) {
      const Value arguments = field(function_of(call), "arguments");
      if (arguments.is(Kind::kDict)) continue;
      const Value wrapped = with_field(Value::dict(jinja::Dict::make()), "arguments", arguments);
      call = with_field(call, "function", with_field(function_of(call), "arguments", wrapped));
    }
    if (!calls.empty()) message = with_field(message, "tool_calls", Value::list(std::move(calls)));
  }
  return messages;
}

// Gemma 4's templates print it after the results, and gpt-oss's as reasoning. `with_calls_as_written` puts it back.
Messages without_content_before_calls(Messages messages) {
  for (Value& message : messages) {
    if (!calls_of(message).empty()) message = with_field(message, "content", Value::own(""));
  }
  return messages;
}

// The same templates drop or refuse a result whose call is no longer in the conversation.
Messages with_stray_results_from_user(Messages messages) {
  bool follows_call = false;
  for (Value& message : messages) {
    if (!is_result(message)) {
      follows_call = !calls_of(message).empty();
    } else if (!follows_call) {
      message = make_message("user", field(message, "content"));
    }
  }
  return messages;
}

// Each result must follow its call's message. One with no id answers the call at its own position.
Messages with_results_in_calls(const Messages& messages) {
  Messages result;
  for (auto next = messages.begin(); next != messages.end();) {
    const Value& message = *next++;
    const std::vector<Value> calls = calls_of(message);
    std::vector<Value> responses;
    for (; next != messages.end() && is_result(*next); ++next) {
      const Value id = field(*next, "tool_call_id");
      auto call =
          std::ranges::find_if(calls, [&](const Value& one) { return id.truthy() && equal(field(one, "id"), id); });
      if (call == calls.end()) call = calls.begin() + std::min(std::ssize(responses), std::ssize(calls) - 1);
      const Value named = with_field(Value::dict(jinja::Dict::make()), "name", field(function_of(*call), "name"));
      responses.push_back(with_field(named, "response", field(*next, "content")));
    }
    result.push_back(responses.empty() ? message : with_field(message, "tool_responses", Value::list(responses)));
  }
  return result;
}

// gpt-oss's template adds these to strings: a tool's description, and the default of a parameter that lists its
// choices.
Value with_printable_parts(Value function) {
  if (!field(function, "description").is(Kind::kString)) function = with_field(function, "description", Value::own(""));
  const Value parameters = field(function, "parameters");
  const Value properties = field(parameters, "properties");
  if (!properties.is(Kind::kDict)) return function;
  auto printable = properties.entries().copy();
  for (const auto& [name, schema] : properties.entries()) {
    if (!field(schema, "enum").truthy() && !field(schema, "oneOf").truthy()) continue;
    const Value* usual = schema.entries().find("default");
    if (usual && !usual->is(Kind::kString)) printable->set(name, with_field(schema, "default", to_json(*usual, {})));
  }
  return with_field(function, "parameters", with_field(parameters, "properties", Value::dict(std::move(printable))));
}

Value calls_as_text(const std::vector<Value>& calls, ToolFormat format) {
  std::vector<Value> functions;
  functions.reserve(calls.size());
  for (const Value& call : calls) functions.push_back(field(call, "function"));
  TextBuilder out;
  if (format == ToolFormat::granite) {
    out.append("<|tool_call|>");
    out.append(to_json(Value::list(functions), {}).text());
    return Value::string(out.take());
  }
  for (const Value& function : functions) {
    out.append(&function == functions.data() ? "<tool_call>\n" : "\n<tool_call>\n");
    out.append(to_json(function, {}).text());
    out.append("\n</tool_call>");
  }
  return Value::string(out.take());
}

Messages with_calls_in_content(Messages messages, ToolFormat format) {
  for (Value& message : messages) {
    const std::vector<Value> calls = calls_of(message);
    if (calls.empty()) continue;
    const Value content = join(field(message, "content"), "\n", calls_as_text(calls, format));
    message = with_field(without_field(message, "tool_calls"), "content", content);
  }
  return messages;
}

// Results and the user's next words share one turn, since many templates want the speakers to alternate.
Messages with_results_from_user(const Messages& messages) {
  Messages result;
  for (auto next = messages.begin(); next != messages.end();) {
    if (!is_result(*next)) {
      result.push_back(*next++);
      continue;
    }
    TextBuilder out;
    for (const auto first = next; next != messages.end() && is_result(*next); ++next) {
      out.append(next == first ? "<tool_response>\n" : "\n<tool_response>\n");
      out.append(field(*next, "content").text());
      out.append("\n</tool_response>");
    }
    Value content = Value::string(out.take());
    if (next != messages.end() && has_role(*next, "user")) content = join(content, "\n\n", field(*next++, "content"));
    result.push_back(make_message("user", content));
  }
  return result;
}

Messages with_tools_described(Messages messages, const Value& tools) {
  TextBuilder out;
  out.append(kBeforeTools);
  for (const Value& tool : tools.items()) {
    out.append(to_json(tool, {}).text());
    out.append("\n");
  }
  out.append(kAfterTools);
  if (!has_role(messages[0], "system developer")) {
    messages.insert(messages.begin(), make_message("system", Value::own("")));
  }
  messages[0] =
      with_field(messages[0], "content", join(field(messages[0], "content"), "\n\n", Value::string(out.take())));
  return messages;
}

}  // namespace

ToolSupport probe_tools(std::string_view source,
                        const std::function<std::string(const Messages&, const Value&)>& render) {
  std::string text;
  try {
    text = render(prepare(jinja::from_json_text(kSampleMessages, "the sample")),
                  jinja::from_json_text(kSampleTools, "the sample"));
  } catch (const Error&) {
    return {};
  }
  std::erase_if(text, [](unsigned char byte) { return std::isspace(byte) != 0; });
  const auto prints = [&](std::string_view part) { return text.find(part) != std::string::npos; };
  if (!prints("sample_purpose")) return {};
  for (const auto& [call, format] : kSampleCalls) {
    if (!prints(call)) continue;
    const bool reads_from_call = format == ToolFormat::gemma4 && !prints("response:sample_call");
    return {format, true, reads_from_call || prints("sample_result"), reads_from_call};
  }
  // Granite 3's templates leave the calls out.
  if (prints("sample_call") || source.find("<|tool_call|>") == std::string_view::npos) return {};
  return {ToolFormat::granite, false, prints("sample_result")};
}

Messages with_tools_adapted(const Messages& messages, const Value& tools, const ToolSupport& support) {
  const ToolFormat format = support.format;
  Messages result = with_standard_calls(messages);
  if (format == ToolFormat::mistral_list || format == ToolFormat::mistral_named) {
    result = with_results_acknowledged(with_mistral_ids(result));
  }
  if (format == ToolFormat::qwen_xml) result = with_stray_arguments_wrapped(result);
  if (format == ToolFormat::gemma4 || format == ToolFormat::harmony) {
    result = with_stray_results_from_user(without_content_before_calls(result));
  }
  if (format == ToolFormat::llama3 || format == ToolFormat::harmony) result = with_one_call_a_turn(result);
  if (support.reads_results_from_call) result = with_results_in_calls(result);
  if (!support.prints_calls) result = with_calls_in_content(result, format);
  if (!support.prints_results) result = with_results_from_user(result);
  if (format == ToolFormat::described && tools.truthy()) result = with_tools_described(result, tools);
  return result;
}

Value tools_for_template(const Value& tools, ToolFormat format) {
  if (format == ToolFormat::described || !tools.truthy()) return {};
  if (format != ToolFormat::harmony) return tools;
  std::vector<Value> printable = tools.items();
  for (Value& tool : printable) tool = with_field(tool, "function", with_printable_parts(function_of(tool)));
  return Value::list(std::move(printable));
}

}  // namespace caravan::conversation
