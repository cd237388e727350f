#include "chat/tools.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/encoding.h"
#include "base/error.h"
#include "base/log.h"
#include "chat/channel_stream.h"
#include "chat/prompt.h"
#include "text/grammar/schema.h"

namespace caravan {
namespace {

// Null if `owner` is not an object, or has no such member, or it is null.
const Json* member(const Json& owner, const char* name) {
  const auto found = owner.find(name);
  return found == owner.end() || found->is_null() ? nullptr : &*found;
}

// A name is written and read without escapes, and in one format a bracket ends it.
bool is_plain_name(std::string_view name) {
  const auto is_odd = [](unsigned char byte) { return byte < ' ' || byte == '"' || byte == '\\' || byte == '['; };
  return !name.empty() && name.size() <= kMaxToolNameBytes && std::ranges::none_of(name, is_odd) &&
         name.front() != ' ' && name.back() != ' ' && name.front() != '{';
}

Tool read_tool(const Json& entry, size_t index) {
  const Json* function = member(entry, "function");
  const Json* name = function ? member(*function, "name") : nullptr;
  if (!name || !name->is_string()) {
    fail(R"(tools[{}] must be like {{"type": "function", "function": {{"name": "...", "parameters": ...}}}})", index);
  }
  const Json* strict = member(*function, "strict");
  Tool tool{name->get<std::string>(), member(*function, "parameters"), strict && *strict == true};
  if (!is_plain_name(tool.name)) {
    fail("the name of tools[{}] must have 1 to {} bytes; use letters, digits, '_' and '-'", index, kMaxToolNameBytes);
  }
  if (tool.parameters && !tool.parameters->is_object()) {
    fail("the parameters of the tool \"{}\" must be a JSON schema, as an object", printable(tool.name));
  }
  return tool;
}

std::string literal(std::string_view text) {
  std::string quoted = "\"";
  for (const char byte : text) {
    if (byte == '"') quoted += '\\';
    quoted += byte;
  }
  return quoted + '"';
}

std::string json_literal(std::string_view text) { return literal(fmt::format("\"{}\"", text)); }

// Arguments are an object, whatever the schema says.
Json arguments_schema(const Tool& tool) {
  Json schema = tool.parameters ? *tool.parameters : Json{{"properties", Json::object()}};
  schema["type"] = "object";
  return schema;
}

// An agent sends dozens of tools that it did not write, so one odd schema must not fail its request.
std::string arguments_rules(const Tool& tool, const std::string& rule, const ValueStyle& style) {
  try {
    return schema_to_gbnf(arguments_schema(tool), rule, tool.is_strict ? Unenforced::refuse : Unenforced::ignore,
                          style);
  } catch (const Error& error) {
    fail("the strict tool \"{}\": {}", printable(tool.name), error.what());
  }
}

// The rule `call`, given the rule `named`: a tool's name, `between`, and its arguments.
std::string call_rules(const CallSyntax& syntax, const Tokenizer& tokenizer) {
  if (syntax.notation == Notation::xml) {
    return fmt::format("call ::= {} named {}\nbetween ::= {} \"\\n\"\n", literal(syntax.before_name),
                       literal(kFunctionClose), literal(syntax.after_name));
  }
  if (syntax.notation == Notation::gemma) {
    return fmt::format("call ::= {} named\nbetween ::= \"\"\n", literal(syntax.before_name));
  }
  if (syntax.is_named) {
    const std::string id = fmt::format("({} [a-zA-Z0-9]{{9}})?", tag_rule(tokenizer, kCallIdTag));
    return fmt::format("call ::= named\nbetween ::= {} {} ws\n", id, tag_rule(tokenizer, kArgumentsTag));
  }
  const auto key = [](std::string_view name) { return json_literal(name) + R"( ":" " "?)"; };
  const std::string type = fmt::format(R"(({} {} "," ws)?)", key("type"), json_literal("function"));
  const std::string id = fmt::format(R"(("," ws {} "\"" [a-zA-Z0-9]{{9}} "\"")?)", key("id"));
  return fmt::format("call ::= \"{{\" ws {} {} named {} ws \"}}\"\nbetween ::= \",\" ws {}\n",
                     syntax.may_be_bare ? type : "", key("name"), syntax.is_mistral ? id : "",
                     key(syntax.arguments_key));
}

std::string root_rules(const CallSyntax& syntax, const Tokenizer& tokenizer, const CallGrammarOptions& options) {
  std::string open = tag_rule(tokenizer, syntax.open);
  if (!syntax.other_open.empty()) open += " | " + literal(syntax.other_open);
  const std::string close = syntax.close.empty() || syntax.is_list ? "" : "ws " + tag_rule(tokenizer, syntax.close);
  std::string separator = "ws open ws";
  if (syntax.may_be_bare) separator = R"((";" ws | "\n"))";
  if (syntax.is_list) separator = R"("," ws)";
  std::string calls = "call " + close;
  if (options.is_parallel) calls = fmt::format("{0} ({1} {0})*", calls, separator);
  if (syntax.is_list) calls = fmt::format(R"("[" ws {} ws "]")", calls);
  std::string start = syntax.may_be_bare ? "(open ws)?" : "open ws";
  if (options.is_opened) start = "ws";
  return fmt::format("root ::= {} {}\nopen ::= {}\n{}\n", start, calls, open,
                     syntax.notation == Notation::gemma ? R"(ws ::= "")" : R"(ws ::= (" " | "\n" "\n"? [ \t]{0,16})?)");
}

// Adds the rule `named` to `frame`.
Grammar with_tools(const std::string& frame, const std::vector<Tool>& tools, const CallSyntax& syntax,
                   const Tokenizer& tokenizer) {
  const ValueStyle style{syntax.notation, syntax.notation == Notation::gemma ? tag_rule(tokenizer, kGemmaQuote) : ""};
  const bool has_bare_name = syntax.is_named || syntax.notation != Notation::json;
  const auto compile = [&](bool only_strict) {
    std::string named = "[]";
    std::string arguments = schema_to_gbnf(Json{{"type", "object"}}, "any", Unenforced::refuse, style) + "\n";
    for (size_t i = 0; i < tools.size(); ++i) {
      const Tool& tool = tools[i];
      const bool is_enforced = tool.is_strict || !only_strict;
      const std::string rule = is_enforced ? fmt::format("tool{}-arguments", i) : "any";
      named += fmt::format(" | {} between {}", has_bare_name ? literal(tool.name) : json_literal(tool.name), rule);
      if (is_enforced) arguments += arguments_rules(tool, rule, style) + "\n";
    }
    return Grammar::from_gbnf(fmt::format("{}named ::= {}\n{}", frame, named, arguments));
  };
  try {
    return compile(false);
  } catch (const Error& error) {
    // All the tools together may pass the limits of one grammar.
    log_detail("Only strict tools' parameters are enforced: {}", error.what());
    return compile(true);
  }
}

}  // namespace

std::vector<Tool> callable_tools(const Chat& chat) {
  std::vector<Tool> tools;
  if (chat.tools && !chat.tools->is_null()) {
    if (!chat.tools->is_array()) fail("\"tools\" must be an array");
    if (chat.tools->size() > kMaxTools) fail("there are {} tools; send {} at most", chat.tools->size(), kMaxTools);
    for (const Json& entry : *chat.tools) {
      Tool tool = read_tool(entry, tools.size());
      if (std::ranges::count(tools, tool.name, &Tool::name) > 0) {
        fail("two tools are named \"{}\"; give each a name of its own", printable(tool.name));
      }
      tools.push_back(std::move(tool));
    }
  }
  if (!chat.forced_tool.empty()) {
    std::erase_if(tools, [&](const Tool& tool) { return tool.name != chat.forced_tool; });
    if (tools.empty()) fail("tool_choice names \"{}\", which is not among the tools", printable(chat.forced_tool));
    return tools;
  }
  if (chat.tool_choice == ToolChoice::required && tools.empty())
    fail("tool_choice requires a call, but there are no tools");
  if (chat.tool_choice == ToolChoice::none) tools.clear();
  return tools;
}

std::optional<std::string> arguments_in(std::string_view json) {
  try {
    const Json value = parse_json(json, "arguments");
    if (value.is_null()) return "{}";
    if (value.is_object()) return std::string(json);
    if (value.is_string() && parse_json(value.get<std::string>(), "arguments").is_object()) {
      return value.get<std::string>();
    }
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::string tag_rule(const Tokenizer& tokenizer, std::string_view tag) {
  const std::optional<Token> token = find_token(tokenizer, tag);
  return token ? fmt::format("<[{}]>", *token) : literal(tag);
}

PropertyTypes parameter_types(const Tool& tool) { return property_types(arguments_schema(tool)); }

Grammar call_grammar(const std::vector<Tool>& tools, const CallSyntax& syntax, const Tokenizer& tokenizer,
                     const CallGrammarOptions& options) {
  return with_tools(root_rules(syntax, tokenizer, options) + call_rules(syntax, tokenizer), tools, syntax, tokenizer);
}

// The recipient comes before the channel or after it. Models send calls on the analysis channel too.
Grammar header_grammar(const std::vector<Tool>& tools, const Channels& channels, const Tokenizer& tokenizer) {
  const auto named_if = [](bool is_allowed, std::string_view name) { return is_allowed ? literal(name) : "[]"; };
  const std::string frame = fmt::format(
      R"gbnf(root ::= {start} {assistant} (text | route? " " {recipient} named)
text ::= {channel} ({analysis} | {commentary} | {final} type?) {message}
route ::= {channel} ("commentary" | {analysis})
type ::= (" " | " "? {constrain} " "?) ("json" | "code")
between ::= route? type? {message}
)gbnf",
      fmt::arg("start", tag_rule(tokenizer, kStartTag)), fmt::arg("assistant", literal(kAssistant)),
      fmt::arg("recipient", literal(kRecipient)), fmt::arg("channel", tag_rule(tokenizer, kChannelTag)),
      fmt::arg("analysis", named_if(channels.reasoning, "analysis")),
      fmt::arg("commentary", named_if(channels.preamble, "commentary")),
      fmt::arg("final", named_if(channels.answer, "final")), fmt::arg("message", tag_rule(tokenizer, kMessageTag)),
      fmt::arg("constrain", tag_rule(tokenizer, kConstrainTag)));
  return with_tools(frame, tools, syntax_of(ToolFormat::harmony), tokenizer);
}

}  // namespace caravan
