#include "text/chat_template_messages.h"

#include <optional>

#include "text/jinja/arguments.h"
#include "text/jinja/from_json.h"
#include "text/jinja/print.h"
#include "text/jinja/text_builder.h"

namespace caravan::conversation {
namespace {

using jinja::Dict;
using jinja::Kind;
using jinja::Value;

// Any other role stays the caller's text: a template may print '<|' + role + '|>'.
constexpr std::string_view kKnownRoles = "system developer user assistant tool function ipython";

bool is_system(const Value& message) { return has_role(message, "system developer"); }

Value content_text(const Value& message) {
  Value content = field(message, "content");
  if (content.is(Kind::kString)) return content;
  jinja::TextBuilder out;
  if (content.is(Kind::kList)) {
    for (const Value& part : content.items()) {
      if (&part != content.items().data()) out.append("\n");
      out.append(field(part, "text").text());
    }
  }
  return Value::string(out.take());
}

Value joined_content(const Value& first, const Value& second) {
  return join(content_text(first), "\n\n", content_text(second));
}

void check_content(const Value& content, size_t index) {
  if (content.is(Kind::kNone) || content.is(Kind::kString)) return;
  if (!content.is(Kind::kList)) fail("messages[{}].content must be a string, an array of text parts or null", index);
  for (const Value& part : content.items()) {
    const Value type = field(part, "type");
    if (type.is(Kind::kString) && type.bytes() != "text") {
      fail("messages[{}].content has a part of type '{}', but only text is supported", index, type.bytes());
    }
    if (!type.is(Kind::kString) || !field(part, "text").is(Kind::kString)) {
      fail(R"(each part of messages[{}].content must be like {{"type": "text", "text": "..."}})", index);
    }
  }
}

void check_tool_calls(const Value& calls, size_t index) {
  if (calls.is(Kind::kNone)) return;
  if (!calls.is(Kind::kList)) fail("messages[{}].tool_calls must be an array", index);
  for (const Value& call : calls.items()) {
    if (!field(field(call, "function"), "name").is(Kind::kString) && !field(call, "name").is(Kind::kString)) {
      fail(R"(each of messages[{}].tool_calls must be like {{"function": {{"name": "...", "arguments": ...}}}})",
           index);
    }
  }
}

Value prepare_message(const Value& message, size_t index) {
  if (!message.is(Kind::kDict)) fail("messages[{}] must be an object with a role and content", index);
  const Value role = field(message, "role");
  if (!role.is(Kind::kString) || !role.truthy()) {
    fail("messages[{}] needs a role, such as \"system\", \"user\", \"assistant\" or \"tool\"", index);
  }
  check_content(field(message, "content"), index);
  check_tool_calls(field(message, "tool_calls"), index);

  Value reasoning;
  for (const char* name : {"reasoning_content", "thinking", "reasoning"}) {
    if (reasoning.is(Kind::kNone)) reasoning = field(message, name);
  }
  auto entries = Dict::make();
  if (!reasoning.is(Kind::kNone)) entries->set("thinking", reasoning);
  for (const auto& [key, value] : message.entries()) {
    if (!value.is(Kind::kNone)) entries->set(key, value);
  }
  if (!reasoning.is(Kind::kNone)) entries->set("reasoning_content", reasoning);
  if (has_role(message, kKnownRoles)) entries->set("role", Value::own(role.bytes()));
  return Value::dict(std::move(entries));
}

// A call holds its arguments under "function", or directly.
Value convert_call(const Value& call, Value (*convert)(const Value&)) {
  const Value function = field(call, "function");
  if (function.is(Kind::kDict)) return with_field(call, "function", convert_call(function, convert));
  const Value arguments = field(call, "arguments");
  return arguments.is(Kind::kNone) ? call : with_field(call, "arguments", convert(arguments));
}

Messages convert_arguments(Messages messages, Value (*convert)(const Value&)) {
  for (Value& message : messages) {
    const Value calls = field(message, "tool_calls");
    if (calls.is(Kind::kNone)) continue;
    std::vector<Value> converted;
    for (const Value& call : calls.items()) converted.push_back(convert_call(call, convert));
    message = with_field(message, "tool_calls", Value::list(std::move(converted)));
  }
  return messages;
}

// From `first` on, puts each system message's text before that of the next user turn. Where none follows, it goes
// after the text of a user turn just before it, or becomes a user turn.
Messages fold_system_messages(const Messages& messages, size_t first) {
  size_t after_last_user = messages.size();
  while (after_last_user > 0 && !has_role(messages[after_last_user - 1], "user")) --after_last_user;
  Messages result;
  Value pending;
  for (size_t i = 0; i < messages.size(); ++i) {
    const Value& message = messages[i];
    if (has_role(message, "user") && !pending.is(Kind::kNone)) {
      result.push_back(with_field(message, "content", joined_content(std::exchange(pending, {}), message)));
    } else if (i < first || !is_system(message)) {
      result.push_back(message);
    } else if (i < after_last_user) {
      pending = with_field(message, "content", joined_content(pending, message));
    } else if (!result.empty() && has_role(result.back(), "user")) {
      result.back() = with_field(result.back(), "content", joined_content(result.back(), message));
    } else {
      result.push_back(with_field(message, "role", Value::own("user")));
    }
  }
  return result;
}

}  // namespace

Value field(const Value& owner, std::string_view name) {
  const Value* value = owner.is(Kind::kDict) ? owner.entries().find(name) : nullptr;
  return value ? *value : Value();
}

Value with_field(const Value& owner, std::string_view name, const Value& value) {
  auto entries = owner.entries().copy();
  entries->set(name, value);
  return Value::dict(std::move(entries));
}

std::vector<Value> calls_of(const Value& message) {
  const Value calls = field(message, "tool_calls");
  return calls.is(Kind::kList) ? calls.items() : std::vector<Value>();
}

Value function_of(const Value& call) {
  return field(call, "function").is(Kind::kDict) ? field(call, "function") : call;
}

bool has_role(const Value& message, std::string_view roles) {
  return jinja::is_one_of(field(message, "role").bytes(), roles);
}

Value join(const Value& first, std::string_view separator, const Value& second) {
  jinja::TextBuilder out;
  out.append(first.text());
  if (first.truthy() && second.truthy()) out.append(separator);
  out.append(second.text());
  return Value::string(out.take());
}

Messages prepare(const Value& messages) {
  if (!messages.is(Kind::kList) || !messages.truthy()) fail("\"messages\" must be an array of at least one message");
  Messages result;
  for (const Value& message : messages.items()) result.push_back(prepare_message(message, result.size()));
  return result;
}

void check_tools(const Value& tools) {
  if (tools.is(Kind::kNone)) return;
  if (!tools.is(Kind::kList)) fail("\"tools\" must be an array");
  for (size_t i = 0; i < tools.length(); ++i) {
    if (!tools.items()[i].is(Kind::kDict)) fail("tools[{}] must be an object that describes a function", i);
  }
}

Messages with_developer_as_system(const Messages& messages) {
  Messages result = messages;
  for (Value& message : result) {
    if (has_role(message, "developer")) message = with_field(message, "role", Value::own("system"));
  }
  return result;
}

Messages with_string_content(const Messages& messages) {
  Messages result = messages;
  for (Value& message : result) {
    if (!field(message, "content").is(Kind::kString)) message = with_field(message, "content", content_text(message));
  }
  return result;
}

Messages with_text_parts(const Messages& messages) {
  Messages result = messages;
  for (Value& message : result) {
    const Value content = field(message, "content");
    if (!content.is(Kind::kString)) continue;
    const Value part = with_field(with_field(Value::dict(Dict::make()), "type", Value::own("text")), "text", content);
    message = with_field(message, "content", Value::list({part}));
  }
  return result;
}

Messages with_object_arguments(const Messages& messages) {
  return convert_arguments(messages, [](const Value& arguments) {
    if (!arguments.is(Kind::kString)) return arguments;
    if (!arguments.truthy()) return Value::dict(Dict::make());
    return jinja::from_json_text(arguments.bytes(), "a tool call's \"arguments\"");
  });
}

Messages with_string_arguments(const Messages& messages) {
  return convert_arguments(messages, [](const Value& arguments) {
    return arguments.is(Kind::kString) ? arguments : to_json(arguments, {});
  });
}

Messages with_one_system_message(const Messages& messages) {
  Messages merged;
  for (const Value& message : messages) {
    if (merged.size() == 1 && is_system(merged[0]) && is_system(message)) {
      merged[0] = with_field(merged[0], "content", joined_content(merged[0], message));
    } else {
      merged.push_back(message);
    }
  }
  return fold_system_messages(merged, 1);
}

Messages without_system_messages(const Messages& messages) { return fold_system_messages(messages, 0); }

bool holds_instructions(const Value& message) { return is_system(message) && content_text(message).truthy(); }

Value with_text_appended(const Value& message, std::string_view text) {
  const Value content = field(message, "content");
  if (!content.is(Kind::kList)) return with_field(message, "content", join(content, "", Value::supplied(text)));
  std::vector<Value> parts = content.items();
  parts.back() = with_field(parts.back(), "text", join(field(parts.back(), "text"), "", Value::supplied(text)));
  return with_field(message, "content", Value::list(std::move(parts)));
}

}  // namespace caravan::conversation
