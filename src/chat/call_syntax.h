#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/chat_template.h"
#include "text/grammar/notation.h"

namespace caravan {

inline constexpr std::string_view kArgumentsTag = "[ARGS]";
inline constexpr std::string_view kCallIdTag = "[CALL_ID]";
inline constexpr std::string_view kFunctionClose = "</function>";

// What a format puts around its calls.
struct CallSyntax {
  std::string_view open;
  std::string_view other_open;  // that models write in its place
  std::string_view close;
  std::string_view arguments_key = "arguments";
  bool is_list = false;      // one tag opens a JSON array of all the calls
  bool is_named = false;     // the name follows the tag, outside the JSON
  bool may_be_bare = false;  // calls that begin a reply need no tag
  bool is_mistral = false;   // ids have nine characters, and the model may write its own
  Notation notation = Notation::json;
  std::string_view before_name;  // where the notation is not JSON
  std::string_view after_name;
};

constexpr CallSyntax syntax_of(ToolFormat format) {
  switch (format) {
    case ToolFormat::llama3: return {.open = "<|python_tag|>", .arguments_key = "parameters", .may_be_bare = true};
    case ToolFormat::mistral_list: return {.open = "[TOOL_CALLS]", .is_list = true, .is_mistral = true};
    case ToolFormat::mistral_named: return {.open = "[TOOL_CALLS]", .is_named = true, .is_mistral = true};
    case ToolFormat::granite:
      return {.open = "<|tool_call|>", .other_open = "<tool_call>", .close = "</tool_call>", .is_list = true};
    case ToolFormat::qwen_xml:
      return {.open = "<tool_call>",
              .close = "</tool_call>",
              .notation = Notation::xml,
              .before_name = "<function=",
              .after_name = ">"};
    case ToolFormat::gemma4:
      return {.open = "<|tool_call>",
              .close = "<tool_call|>",
              .notation = Notation::gemma,
              .before_name = "call:",
              .after_name = "{"};
    case ToolFormat::harmony: return {.is_named = true};  // a ChannelStream reads its calls
    case ToolFormat::described:
    case ToolFormat::hermes: break;
  }
  return {.open = "<tool_call>", .close = "</tool_call>"};
}

// The calls that one reply may make.
struct CallRules {
  CallSyntax syntax;
  std::vector<std::string> names;
  bool only_first = false;           // once there is content, no call follows
  std::vector<PropertyTypes> types;  // for the XML notation: of each name's parameters
};

}  // namespace caravan
