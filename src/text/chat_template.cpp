#include "text/chat_template.h"

#include <algorithm>
#include <mutex>

#include "base/encoding.h"
#include "text/chat_template_calls.h"
#include "text/chat_template_messages.h"
#include "text/chat_template_source.h"
#include "text/chat_template_tools.h"
#include "text/jinja/builtins.h"
#include "text/jinja/from_json.h"
#include "text/jinja/operators.h"
#include "text/jinja/template.h"

namespace caravan {
namespace {

using conversation::Messages;
using jinja::Value;

constexpr std::string_view kAdvice = "Another template can be given with --chat-template FILE.";

// One of a model's templates. A syntax error waits for the first render, since raw completion needs no template.
struct Program {
  explicit Program(const std::string& source)
      : text(source),
        knows_developer(source.find("'developer'") != std::string::npos ||
                        source.find("\"developer\"") != std::string::npos) {
    try {
      parsed.emplace(source);
    } catch (const Error& error) {
      problem = error.what();
    }
  }

  std::string text;
  std::optional<jinja::Template> parsed;
  std::string problem;
  bool knows_developer;
};

// Renders a conversation as it is if the template takes it, and otherwise in the nearest form that the template does.
class Fitter {
 public:
  Fitter(const jinja::Template& program, const jinja::Dict& variables) : program_(program), variables_(variables) {}

  MarkedText render(const Messages& messages) {
    std::optional<MarkedText> prompt = search(messages, {unchanged, conversation::with_string_content});
    if (prompt && !prompt->supplied.empty()) return std::move(*prompt);
    // A template that reads only lists of parts, as some of Llama Guard 3's do, may drop a string without an error.
    const std::string problem = problem_;
    std::optional<MarkedText> from_parts = search(messages, {conversation::with_text_parts});
    if (from_parts && !from_parts->supplied.empty() && !prints_parts_as_data(*from_parts))
      return std::move(*from_parts);
    if (!prompt) throw Error(problem);
    return std::move(*prompt);
  }

 private:
  using Rewrite = Messages (*)(const Messages&);

  static bool prints_parts_as_data(const MarkedText& prompt) {
    return prompt.text.find("{'type': 'text'") != std::string::npos ||
           prompt.text.find(R"({"type": "text")") != std::string::npos;
  }

  std::optional<MarkedText> search(const Messages& messages, std::initializer_list<Rewrite> content_forms) {
    tags_ = 0;
    // A copy with a tag after each system message's text shows whether the template prints that text.
    Messages tagged = messages;
    for (Value& message : tagged) {
      if (conversation::holds_instructions(message)) message = conversation::with_text_appended(message, tag(tags_++));
    }
    using namespace conversation;
    for (const Rewrite roles : {unchanged, with_developer_as_system}) {
      for (const Rewrite system : {unchanged, with_one_system_message, without_system_messages}) {
        // A developer message is tried as a system message before it is folded.
        if (roles == unchanged && system != unchanged) continue;
        for (const Rewrite arguments : {unchanged, with_object_arguments, with_string_arguments}) {
          for (const Rewrite content : content_forms) {
            const auto rewrite = [&](const Messages& form) { return content(arguments(system(roles(form)))); };
            if (std::optional<MarkedText> prompt = attempt(rewrite, messages, tagged)) return prompt;
          }
        }
      }
    }
    return std::nullopt;
  }

  static Messages unchanged(const Messages& messages) { return messages; }

  // Digits alone, which survive escaping and changes of case.
  static std::string tag(int index) { return fmt::format("7305918264{:07}", index); }

  MarkedText run(const Value& messages) const {
    const auto variables = variables_.copy();
    variables->set("messages", messages);
    return program_.render(*variables, now_);
  }

  bool keeps_instructions(const Messages& tagged) const {
    std::string text;
    try {
      text = run(Value::list(tagged)).text;
    } catch (const Error&) {
      return true;  // only the tags differ, so the template does read that text
    }
    for (int i = 0; i < tags_; ++i) {
      if (text.find(tag(i)) == std::string::npos) return false;
    }
    return true;
  }

  std::optional<MarkedText> attempt(const std::function<Messages(const Messages&)>& rewrite, const Messages& messages,
                                    const Messages& tagged) {
    Value form;
    try {
      form = Value::list(rewrite(messages));
    } catch (const Error& error) {
      if (problem_.find(error.what()) == std::string::npos) problem_ += fmt::format(" Also, {}", error.what());
      return std::nullopt;
    }
    if (std::any_of(tried_.begin(), tried_.end(), [&](const Value& old) { return equal(old, form); })) {
      return std::nullopt;
    }
    tried_.push_back(form);
    try {
      MarkedText prompt = run(form);
      if (tags_ == 0 || keeps_instructions(rewrite(tagged))) return prompt;
      problem_ = fmt::format("the chat template has no place for the system message; leave it out. {}", kAdvice);
    } catch (const jinja::LimitError& error) {
      fail("the chat template passed a limit: {}. {}", error.what(), kAdvice);
    } catch (const jinja::Refusal& error) {
      problem_ = fmt::format("the chat template refuses this conversation: {}", error.what());
    } catch (const Error& error) {
      problem_ = fmt::format("the chat template failed at {}. {}", error.what(), kAdvice);
    }
    return std::nullopt;
  }

  const jinja::Template& program_;
  const jinja::Dict& variables_;
  std::time_t now_ = std::time(nullptr);
  int tags_ = 0;
  std::vector<Value> tried_;
  std::string problem_;  // with the last form tried, which is past the faults that rewriting mends
};

// Follows the text that is to be continued. Digits alone, like the tags above.
constexpr std::string_view kEndMark = "58204716930582047169";

void check_continuable(const Value& last) {
  if (!conversation::has_role(last, "assistant") || conversation::field(last, "tool_calls").truthy()) {
    fail("to be continued, the last message must be the assistant's, and have no tool calls");
  }
}

// A template that trims its messages trims the space after the mark. The text is then trimmed too, as in transformers.
MarkedText cut_at_end_mark(MarkedText prompt) {
  size_t end = prompt.text.rfind(kEndMark);
  if (end == std::string::npos) fail("the chat template leaves out the message that is to be continued. {}", kAdvice);
  if (prompt.text[end + kEndMark.size()] != ' ' && end > 0) end = prompt.text.find_last_not_of(" \t\r\n", end - 1) + 1;
  prompt.text.resize(end);
  std::erase_if(prompt.supplied, [&](const ByteRange& range) { return range.begin >= end; });
  for (ByteRange& range : prompt.supplied) range.end = std::min(range.end, end);
  return prompt;
}

void add_variables(const Json& given, jinja::Dict& variables) {
  const Value object = jinja::from_json(given);
  if (!object.is(jinja::Kind::kDict)) fail("the chat template's variables must be a JSON object");
  for (const auto& [key, value] : object.entries()) {
    const std::string& name = key.bytes();
    if (name == "messages" || name == "tools" || name == "add_generation_prompt" || name.ends_with("_token")) {
      fail("the chat template's variable \"{}\" cannot be replaced; leave it out", printable(name));
    }
    variables.set(name, value);
  }
}

}  // namespace

struct ChatTemplate::Parts {
  static std::optional<ChatTemplate> load(const ChatTemplateSource& source) {
    // An empty template would leave the messages out, so it counts as none.
    if (source.templates.empty() || source.templates == decltype(source.templates){{"default", ""}}) {
      return std::nullopt;
    }
    auto parts = std::make_shared<Parts>();
    for (const auto& [name, text] : source.templates) {
      if (name == "default") parts->standard.emplace(text);
      if (name == "tool_use") parts->tool_use.emplace(text);
    }
    for (const auto& [name, text] : source.tokens) parts->tokens->set(name, Value::own(text));
    return ChatTemplate(std::move(parts));
  }

  MarkedText render(const Messages& messages, const Value& tools, const RenderOptions& options) const {
    const std::optional<Program>& program = tool_use && !tools.is(jinja::Kind::kNone) ? tool_use : standard;
    if (!program) fail("none of the model's chat templates is named \"default\". {}", kAdvice);
    if (!program->parsed) fail("the chat template cannot be read: {}. {}", program->problem, kAdvice);

    const auto variables = tokens->copy();
    variables->set("tools", tools);
    variables->set("documents", Value());
    variables->set("add_generation_prompt", Value::boolean(!options.continues));
    if (options.variables) add_variables(*options.variables, *variables);
    return Fitter(*program->parsed, *variables)
        .render(program->knows_developer ? messages : conversation::with_developer_as_system(messages));
  }

  const conversation::ToolSupport& tool_support() const {
    std::call_once(probed, [&] {
      const auto run = [&](const Messages& messages, const Value& tools) { return render(messages, tools, {}).text; };
      const std::optional<Program>& program = tool_use ? tool_use : standard;
      if (program) support = conversation::probe_tools(program->text, run);
    });
    return support;
  }

  MarkedText render_adapted(const Messages& given, const Value& tools, const RenderOptions& options) const {
    using namespace conversation;
    // Beside a template for tools, the standard one knows nothing of calls.
    const ToolSupport used = tool_use && !tools.truthy() ? ToolSupport() : tool_support();
    const Messages messages = with_string_content(given);
    MarkedText prompt =
        render(with_tools_adapted(messages, tools, used), tools_for_template(tools, used.format), options);
    return with_calls_as_written(std::move(prompt), messages, used.format,
                                 used.format == ToolFormat::gemma4 && skips_thought(options));
  }

  bool skips_thought(const RenderOptions& options) const {
    const Value question = jinja::from_json_text(R"([{"role": "user", "content": "Go."}])", "the sample");
    return render(conversation::prepare(question), {}, {.variables = options.variables})
        .text.ends_with(conversation::kEmptyThought);
  }

  mutable std::once_flag probed;
  mutable conversation::ToolSupport support;
  std::optional<Program> standard;
  std::optional<Program> tool_use;
  std::shared_ptr<jinja::Dict> tokens = jinja::Dict::make();
};

ChatTemplate::ChatTemplate(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

std::optional<ChatTemplate> ChatTemplate::from_folder(const Path& folder,
                                                      const std::optional<std::string>& replacement) {
  return Parts::load(ChatTemplateSource::from_folder(folder, replacement));
}

std::optional<ChatTemplate> ChatTemplate::from_gguf(const Metadata& metadata,
                                                    const std::optional<std::string>& replacement) {
  return Parts::load(ChatTemplateSource::from_gguf(metadata, replacement));
}

const std::string& ChatTemplate::source() const {
  static const std::string none;
  return parts_->standard ? parts_->standard->text : none;
}

Metadata ChatTemplate::gguf_keys() const {
  Metadata keys;
  if (parts_->standard) keys.values["tokenizer.chat_template"] = parts_->standard->text;
  if (parts_->tool_use) {
    keys.values["tokenizer.chat_template.tool_use"] = parts_->tool_use->text;
    keys.values["tokenizer.chat_templates"] = std::vector<std::string>{"tool_use"};
  }
  return keys;
}

MarkedText ChatTemplate::render(const Json& messages, const Json& tools, const RenderOptions& options) const {
  Messages prepared = conversation::prepare(jinja::from_json(messages));
  const Value tool_list = jinja::from_json(tools);
  conversation::check_tools(tool_list);
  if (options.continues) {
    check_continuable(prepared.back());
    if (options.adapts) prepared = conversation::with_string_content(prepared);
    prepared.back() = conversation::with_text_appended(prepared.back(), fmt::format("{} ", kEndMark));
  }
  MarkedText prompt = options.adapts ? parts_->render_adapted(prepared, tool_list, options)
                                     : parts_->render(prepared, tool_list, options);
  if (options.continues) return cut_at_end_mark(std::move(prompt));
  return prompt;
}

ToolFormat ChatTemplate::tool_format() const { return parts_->tool_support().format; }

}  // namespace caravan
