// Anthropic's messages.

#include <algorithm>

#include "chat/dialects/conversation.h"
#include "chat/dialects/settings.h"

namespace caravan::dialects {
namespace {

// Clients send it back unread, but some drop reasoning that has none.
constexpr std::string_view kSignature = "unsigned";

class MessageWriter final : public BlockWriter {
 public:
  JsonText finish() override {
    const bool met_stop = reply()->finish_reason == FinishReason::stop_string;
    const JsonText stop_sequence = met_stop ? reply()->stop_string : JsonText();
    const JsonText ending = object({{"stop_reason", stop_reason()}, {"stop_sequence", stop_sequence}});
    send("message_delta", object({{"delta", ending}, {"usage", usage_json()}}));
    send("message_stop", object());
    JsonText content = array();
    for (const Block& block : blocks()) content.push(block_json(block));
    return message(content, stop_reason(), stop_sequence);
  }

  void keep_alive() override { send("ping", object()); }
  void abort(const Problem& problem) override { emit(error_body(Dialect::anthropic, problem), "error"); }

 private:
  void on_open(std::span<const PreparedRequest> /*requests*/) override {
    send("message_start", object({{"message", message(array(), nullptr, nullptr)}}));
  }

  void open_block(const Block& block) override {
    send("content_block_start", object({{"index", block.index}, {"content_block", block_json(block)}}));
  }

  void extend_block(const Block& block, const std::string& piece, const JsonText& /*scores*/) override {
    if (block.kind == Kind::reasoning) send_delta(block, "thinking_delta", "thinking", piece);
    if (block.kind == Kind::text) send_delta(block, "text_delta", "text", piece);
    if (block.kind == Kind::call) send_delta(block, "input_json_delta", "partial_json", piece);
  }

  void close_block(const Block& block) override {
    if (block.kind == Kind::reasoning) send_delta(block, "signature_delta", "signature", kSignature);
    send("content_block_stop", object({{"index", block.index}}));
  }

  void send(std::string_view type, JsonText event) { emit(event.set("type", type), type); }

  void send_delta(const Block& block, std::string_view type, std::string_view key, std::string_view piece) {
    send("content_block_delta", object({{"index", block.index}, {"delta", object({{"type", type}, {key, piece}})}}));
  }

  static JsonText block_json(const Block& block) {
    if (block.kind == Kind::text) return object({{"type", "text"}, {"text", block.text}});
    if (block.kind == Kind::reasoning) {
      return object(
          {{"type", "thinking"}, {"thinking", block.text}, {"signature", block.text.empty() ? "" : kSignature}});
    }
    return object({{"type", "tool_use"},
                   {"id", block.call_id},
                   {"name", block.call_name},
                   {"input", object_in(block.text).value_or(object())}});
  }

  const char* stop_reason() const {
    if (is_cut_off(*reply())) return "max_tokens";
    if (!reply()->calls.empty()) return "tool_use";
    return reply()->finish_reason == FinishReason::stop_string ? "stop_sequence" : "end_turn";
  }

  // Here the cached tokens are not among the input tokens.
  JsonText usage_json() const {
    return object({{"input_tokens", usage().prompt - usage().cached},
                   {"cache_read_input_tokens", usage().cached},
                   {"cache_creation_input_tokens", 0},
                   {"output_tokens", usage().generated}});
  }

  JsonText message(const JsonText& content, const JsonText& reason, const JsonText& stop_sequence) const {
    return object({{"id", id_},
                   {"type", "message"},
                   {"role", "assistant"},
                   {"model", given().model},
                   {"content", content},
                   {"stop_reason", reason},
                   {"stop_sequence", stop_sequence},
                   {"usage", usage_json()}});
  }

  std::string id_ = random_id("msg_");
};

// Claude Code puts lines in the system prompt that change with each request. They say nothing to the model, and all
// that follows them would be read again every time.
std::string without_changing_lines(std::string_view text) {
  std::string kept;
  bool has_dropped = false;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
    const bool is_budget = line.starts_with("<total_tokens>") && line.find("</total_tokens>") != std::string_view::npos;
    const bool drops = is_budget || line.starts_with("x-anthropic-billing-header:");
    has_dropped |= drops;
    if (!drops) kept += line;
    text.remove_prefix(line.size());
  }
  // The blank lines between such lines would grow in number too.
  if (has_dropped) kept.erase(kept.find_last_not_of('\n') + 1);
  return kept;
}

void add_system(const Field& content, Turns& turns) {
  const std::string text = without_changing_lines(read_text(content));
  if (!text.empty()) turns.add("system", text);
}

void add_user_blocks(const Field& content, Turns& turns, Job& job) {
  std::optional<std::string> text;
  for (const Field& block : content.items()) {
    refuse_media(block);
    if (block["type"].one_of({"text", "tool_result"}) == "text") {
      text ? text->append("\n") : text.emplace();
      *text += block["text"].string();
    } else {
      const char* start = block["is_error"].flag_or(false) ? "Error: " : "";
      turns.add_result(block["tool_use_id"].string(), start + read_result(block["content"], job));
    }
  }
  // Templates want results straight after their calls.
  if (text || content.is_blank()) turns.add("user", text.value_or(""));
}

void add_assistant_blocks(const Field& content, Turns& turns) {
  for (const Field& block : content.items()) {
    refuse_media(block);
    const std::string type = block["type"].one_of({"text", "thinking", "redacted_thinking", "tool_use"});
    if (type == "text") turns.add_reply(block["text"].string());
    if (type == "thinking") turns.add_reasoning(block["thinking"].string());
    if (type == "tool_use")
      turns.add_call(block["id"].string(), block["name"].string(), block["input"].as_object().json());
  }
}

Chat read_messages(const Field& body, Job& job) {
  const Field messages = body["messages"];
  if (!messages.first()) messages.refuse("must have at least one message");
  Turns turns;
  add_system(body["system"], turns);
  for (const Field& message : messages.items()) {
    const std::string role = message["role"].one_of({"user", "assistant", "system"});
    const Field content = message["content"];
    if (content && !content.is_string() && !content.is_array()) content.expect("a string or an array of blocks");
    if (role == "system") {
      add_system(content, turns);
    } else if (role == "user") {
      content.is_array() ? add_user_blocks(content, turns, job) : turns.add(role, content.string_or());
    } else {
      content.is_array() ? add_assistant_blocks(content, turns) : turns.add_reply(content.string_or());
    }
  }
  return turns.finish(true);
}

void read_tools(const Field& body, Job& job, Chat& chat) {
  const Field choice = body["tool_choice"];
  if (choice) {
    const std::string type = choice["type"].one_of({"auto", "any", "tool", "none"});
    if (type != "auto") chat.tool_choice = type == "none" ? ToolChoice::none : ToolChoice::required;
    if (type == "tool") chat.forced_tool = choice["name"].string();
    chat.parallel_calls = !choice["disable_parallel_tool_use"].flag_or(false);
  }
  offer_tools(read_flat_tools(body["tools"], "custom", "input_schema", job), choice, chat);
}

}  // namespace

Job read_anthropic_message(const Field& body) {
  Job job = start_job(body);
  Chat chat = read_messages(body, job);
  read_tools(body, job, chat);
  // In this dialect a model does not think unless it is asked to.
  const Field thinking = body["thinking"];
  chat.thinks = thinking && thinking["type"].string() != "disabled";
  if (*chat.thinks) read_effort(body["output_config"]["effort"], chat);
  if (const Field budget = thinking["budget_tokens"]; budget && budget.integer(0) > 0) {
    warn(job, budget.path() + " is not supported; only max_tokens limits the thinking");
  }
  job.inputs.emplace_back(std::move(chat));

  read_sampling(body, job);
  read_format(body["output_config"]["format"].otherwise(body["output_format"]), job.settings);
  job.settings.stops = read_stops(body["stop_sequences"]);
  job.settings.max_tokens = read_max_tokens(body["max_tokens"]);
  job.writer = std::make_unique<MessageWriter>();
  return job;
}

}  // namespace caravan::dialects
