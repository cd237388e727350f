#pragma once

#include <vector>

#include "text/jinja/value.h"

// Checks a conversation, and rewrites it into the forms that different templates need.
namespace caravan::conversation {

using Messages = std::vector<jinja::Value>;  // dicts

// None if `owner` is not a dict or has no such field.
jinja::Value field(const jinja::Value& owner, std::string_view name);
jinja::Value with_field(const jinja::Value& owner, std::string_view name, const jinja::Value& value);
// Empty if the message has none.
std::vector<jinja::Value> calls_of(const jinja::Value& message);
// The part of a call that has its name and arguments.
jinja::Value function_of(const jinja::Value& call);
// `roles` are separated by spaces.
bool has_role(const jinja::Value& message, std::string_view roles);
// Two strings, with `separator` between them unless one is empty.
jinja::Value join(const jinja::Value& first, std::string_view separator, const jinja::Value& second);

// Validates, then prepares as transformers does: null fields go, and reasoning is offered under each usual name.
// Known roles become the template's own text.
Messages prepare(const jinja::Value& messages);
void check_tools(const jinja::Value& tools);

Messages with_developer_as_system(const Messages& messages);
// Content that is absent or an array of parts becomes a string.
Messages with_string_content(const Messages& messages);
Messages with_text_parts(const Messages& messages);
Messages with_object_arguments(const Messages& messages);
Messages with_string_arguments(const Messages& messages);
// Joins the leading system messages, and folds each later one into a user turn.
Messages with_one_system_message(const Messages& messages);
Messages without_system_messages(const Messages& messages);

// Whether a message is a system or developer message with some text.
bool holds_instructions(const jinja::Value& message);
jinja::Value with_text_appended(const jinja::Value& message, std::string_view text);

}  // namespace caravan::conversation
