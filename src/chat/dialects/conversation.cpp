#include "chat/dialects/conversation.h"

#include <algorithm>
#include <set>

#include "base/encoding.h"

namespace caravan::dialects {
namespace {

constexpr ptrdiff_t kMostCallsSearched = 128;

const std::string& read_name(const Field& function) {
  const Field name = function["name"];
  if (name.string().empty()) name.refuse("must not be empty");
  return name.string();
}

// In either of OpenAI's forms.
std::string chosen_name(const Field& choice) { return read_name(choice["function"].otherwise(choice)); }

void append_paragraph(std::string& text, const std::string& more) {
  if (!text.empty() && !more.empty()) text += '\n';
  text += more;
}

}  // namespace

void refuse_media(const Field& part) {
  const std::string type = part["type"].string_or();
  for (const char* word : {"image", "audio", "video", "file", "document"}) {
    if (type.find(word) == std::string::npos) continue;
    part.refuse(fmt::format("is of type \"{}\", but Caravan reads only text; leave it out", printable(type, 40)));
  }
}

std::string read_text(const Field& content) {
  if (!content || content.is_string()) return content.string_or();
  if (!content.is_array()) content.expect("a string or an array of text parts");
  std::string text;
  for (const Field& part : content.items()) {
    refuse_media(part);
    const std::string type =
        part["type"].one_of({"text", "input_text", "output_text", "reasoning_text", "summary_text", "refusal"});
    append_paragraph(text, part[type == "refusal" ? "refusal" : "text"].string());
  }
  return text;
}

std::string read_result(const Field& content, Job& job) {
  if (!content.is_array()) return read_text(content);
  std::string text;
  for (const Field& part : content.items()) {
    const std::string type = part["type"].string();
    if (type.ends_with("text")) {
      append_paragraph(text, part["text"].string());
    } else if (type == "tool_reference") {
      append_paragraph(text, part["tool_name"].string());
    } else {
      append_paragraph(text, "[not shown: only text can be read]");
      warn(job, "a tool's result has a part that is not text, which was replaced by a note");
    }
  }
  return text;
}

void Turns::add(std::string_view role, const std::string& text) {
  end_reply();
  messages_.push(object({{"role", role}, {"content", text}}));
}

void Turns::add_reasoning(const std::string& text) {
  is_replying_ = true;
  append_paragraph(reasoning_, text);
}

void Turns::add_reply(const std::string& text) {
  is_replying_ = true;
  append_paragraph(text_, text);
}

void Turns::add_call(std::string id, const std::string& name, const JsonText& arguments) {
  is_replying_ = true;
  // Nine letters and digits, as Mistral's templates demand.
  if (id.empty()) id = fmt::format("call{:05}", unnamed_calls_++);
  if (calls_.empty()) open_calls_.clear();
  calls_.push(
      object({{"id", id}, {"type", "function"}, {"function", object({{"name", name}, {"arguments", arguments}})}}));
  open_calls_.push_back({std::move(id), name});
}

void Turns::add_result(std::string id, const std::string& text, std::string name) {
  end_reply();
  // Results come nearly in order, and a full search for each would be quadratic.
  const auto last = open_calls_.begin() + std::min(std::ssize(open_calls_), kMostCallsSearched);
  const auto call = std::find_if(open_calls_.begin(), last, [&](const OpenCall& open) {
    return id.empty() ? name.empty() || name == open.name : id == open.id;
  });
  if (call != last) {
    id = std::move(call->id);
    name = std::move(call->name);
    open_calls_.erase(call);
  }
  JsonText message = object({{"role", "tool"}, {"content", text}});
  if (!id.empty()) message.set("tool_call_id", id);
  if (!name.empty()) message.set("name", name);
  messages_.push(message);
}

void Turns::end_reply() {
  if (!std::exchange(is_replying_, false)) return;
  JsonText message = object({{"role", "assistant"}, {"content", std::exchange(text_, {})}});
  if (!reasoning_.empty()) message.set("reasoning_content", std::exchange(reasoning_, {}));
  if (!calls_.empty()) message.set("tool_calls", std::exchange(calls_, array()));
  messages_.push(message);
}

Chat Turns::finish(bool may_continue) {
  const bool is_prefill = may_continue && is_replying_ && calls_.empty();
  const bool continues = is_prefill && !text_.empty();
  if (continues || !is_prefill) end_reply();
  return {.messages = to_tree(messages_), .continues = continues};
}

std::vector<Tool> read_nested_tools(const Field& tools) {
  std::vector<Tool> result;
  for (const Field& tool : tools.items()) {
    if (const Field type = tool["type"]) type.one_of({"function"});
    const Field function = tool["function"].as_object();
    function["description"].string_or();
    if (const Field parameters = function["parameters"]) parameters.as_object();
    result.push_back({read_name(function), object({{"type", "function"}, {"function", function.json()}})});
  }
  return result;
}

std::vector<Tool> read_flat_tools(const Field& tools, std::string_view own_type, std::string_view schema_key,
                                  Job& job) {
  std::vector<Tool> result;
  size_t skipped = 0;
  for (const Field& tool : tools.items()) {
    if (tool["type"].string_or(own_type) != own_type) {
      ++skipped;
      continue;
    }
    JsonText function = object({{"name", read_name(tool)}});
    if (const Field description = tool["description"]) function.set("description", description.string());
    if (const Field schema = tool[schema_key]) function.set("parameters", schema.as_object().json());
    result.push_back({read_name(tool), object({{"type", "function"}, {"function", function}})});
  }
  if (skipped > 0) {
    warn(job, fmt::format("tools has {} whose type is not \"{}\", which were left out", skipped, own_type));
  }
  return result;
}

void offer_tools(const std::vector<Tool>& tools, const Field& choice, Chat& chat) {
  if (!chat.forced_tool.empty() && std::ranges::find(tools, chat.forced_tool, &Tool::name) == tools.end()) {
    choice.refuse(fmt::format("names \"{}\", which is not among the tools", printable(chat.forced_tool)));
  }
  if (tools.empty() && chat.tool_choice == ToolChoice::required)
    choice.refuse("asks for a call, but there are no tools");
  if (tools.empty()) return;
  JsonText definitions = array();
  for (const Tool& tool : tools) definitions.push(tool.definition);
  chat.tools = to_tree(definitions);
}

void offer_openai_tools(std::vector<Tool> tools, const Field& body, Chat& chat) {
  const Field choice = body["tool_choice"];
  Field mode = choice;
  if (choice.is_object() && choice["type"].one_of({"function", "allowed_tools"}) == "function") {
    chat.tool_choice = ToolChoice::required;
    chat.forced_tool = chosen_name(choice);
  } else if (choice.is_object()) {
    const Field allowed = choice["allowed_tools"].otherwise(choice);
    std::set<std::string> names;
    for (const Field& tool : allowed["tools"].required().items()) {
      if (tool["type"].string_or("function") == "function") names.insert(chosen_name(tool));
    }
    std::erase_if(tools, [&](const Tool& tool) { return !names.contains(tool.name); });
    mode = allowed["mode"];
  }
  if (mode && chat.forced_tool.empty()) {
    const std::string& word = mode.one_of({"auto", "none", "required"});
    if (word != "auto") chat.tool_choice = word == "none" ? ToolChoice::none : ToolChoice::required;
  }
  chat.parallel_calls = body["parallel_tool_calls"].flag_or(true);
  offer_tools(tools, choice, chat);
}

}  // namespace caravan::dialects
