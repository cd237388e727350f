// OpenAI's responses, without their stored state.

#include <algorithm>

#include "chat/dialects/conversation.h"
#include "chat/dialects/settings.h"

namespace caravan::dialects {
namespace {

class ResponseWriter final : public BlockWriter {
 public:
  ResponseWriter(const Field& body, const Job& job)
      : common_(object({{"id", "resp_" + id_},
                        {"object", "response"},
                        {"created_at", seconds_since_1970()},
                        {"store", false},
                        {"temperature", job.settings.sampling.temperature},
                        {"top_p", job.settings.sampling.top_p},
                        {"max_output_tokens", job.settings.max_tokens},
                        {"parallel_tool_calls", body["parallel_tool_calls"].flag_or(true)},
                        {"tool_choice", body["tool_choice"] ? body["tool_choice"].json() : "auto"},
                        {"tools", body["tools"] ? body["tools"].json() : array()}})) {}

  // Also for a reply that was cut off: without this event the official client raises an error.
  JsonText finish() override {
    JsonText output = array();
    for (const Block& block : blocks()) output.push(item(block, true));
    JsonText whole = response(was_cut_off() ? "incomplete" : "completed", output);
    whole.set("incomplete_details", was_cut_off() ? object({{"reason", "max_output_tokens"}}) : JsonText());
    whole.set("usage",
              object({{"input_tokens", usage().prompt},
                      {"input_tokens_details", object({{"cached_tokens", usage().cached}, {"cache_write_tokens", 0}})},
                      {"output_tokens", usage().generated},
                      {"output_tokens_details", object({{"reasoning_tokens", usage().reasoning}})},
                      {"total_tokens", usage().prompt + usage().generated}}));
    send("response.completed", object({{"response", whole}}));
    return whole;
  }

  // Some clients time the gaps between events, and a comment is none.
  void keep_alive() override {
    if (blocks().empty()) announce("response.in_progress");
  }

  // Some clients heed only the first event, and the official one only the second.
  void abort(const Problem& problem) override {
    const JsonText error = object({{"code", "server_error"}, {"message", problem.message}});
    send("response.failed", object({{"response", response("failed", array(), error)}}));
    send("error", error_body(Dialect::openai, problem).set("code", "server_error").set("message", problem.message));
  }

 private:
  void on_open(std::span<const PreparedRequest> /*requests*/) override {
    announce("response.created");
    announce("response.in_progress");
  }

  void open_block(const Block& block) override {
    send("response.output_item.added", object({{"output_index", block.index}, {"item", item(block, false)}}));
    if (block.kind != Kind::call) send("response.content_part.added", place(block).set("part", part(block)));
  }

  void extend_block(const Block& block, const std::string& piece, const JsonText& scores) override {
    JsonText event = place(block).set("delta", piece);
    if (block.kind == Kind::text) event.set("logprobs", scores);
    send(event_stem(block) + "delta", std::move(event));
  }

  void close_block(const Block& block) override {
    JsonText event = place(block).set(block.kind == Kind::call ? "arguments" : "text", block.text);
    if (block.kind == Kind::call) event.set("name", block.call_name);
    if (block.kind == Kind::text) event.set("logprobs", block.scores);
    send(event_stem(block) + "done", std::move(event));
    if (block.kind != Kind::call) send("response.content_part.done", place(block).set("part", part(block)));
    send("response.output_item.done", object({{"output_index", block.index}, {"item", item(block, true)}}));
  }

  void send(const std::string& type, JsonText event) {
    emit(event.set("type", type).set("sequence_number", next_number_++), type);
  }

  void announce(const std::string& type) { send(type, object({{"response", response("in_progress", array())}})); }

  bool was_cut_off() const { return reply() && is_cut_off(*reply()); }

  JsonText response(const char* status, const JsonText& output, const JsonText& error = {}) const {
    return JsonText(common_)
        .set("model", given().model)
        .set("status", status)
        .set("error", error)
        .set("output", output);
  }

  static std::string event_stem(const Block& block) {
    if (block.kind == Kind::call) return "response.function_call_arguments.";
    return block.kind == Kind::text ? "response.output_text." : "response.reasoning_text.";
  }

  std::string item_id(const Block& block) const {
    const char* prefix = block.kind == Kind::call ? "fc" : block.kind == Kind::text ? "msg" : "rs";
    return fmt::format("{}_{}{}", prefix, id_, block.index);
  }

  JsonText place(const Block& block) const {
    JsonText result = object({{"item_id", item_id(block)}, {"output_index", block.index}});
    if (block.kind != Kind::call) result.set("content_index", 0);
    return result;
  }

  static JsonText part(const Block& block) {
    if (block.kind == Kind::reasoning) return object({{"type", "reasoning_text"}, {"text", block.text}});
    return object(
        {{"type", "output_text"}, {"text", block.text}, {"annotations", array()}, {"logprobs", block.scores}});
  }

  JsonText item(const Block& block, bool is_closed) const {
    const bool is_cut = was_cut_off() && block.index + 1 == blocks().size();
    const char* status = !is_closed ? "in_progress" : is_cut ? "incomplete" : "completed";
    JsonText result = object({{"id", item_id(block)}, {"status", status}});
    if (block.kind == Kind::call) {
      result.set("type", "function_call").set("call_id", block.call_id).set("name", block.call_name);
      return result.set("arguments", block.text);
    }
    result.set("content", is_closed ? array({part(block)}) : array());
    if (block.kind == Kind::text) return result.set("type", "message").set("role", "assistant");
    return result.set("type", "reasoning").set("summary", array());
  }

  std::string id_ = random_id("");
  JsonText common_;
  int next_number_ = 0;
};

// Returns whether the item's type is known.
bool read_item(const Field& item, Turns& turns, Job& job) {
  const std::string type = item["type"].string_or("message");
  if (type == "message") {
    const std::string role = item["role"].one_of({"system", "developer", "user", "assistant"});
    const std::string text = read_text(item["content"]);
    role == "assistant" ? turns.add_reply(text) : turns.add(role, text);
  } else if (type == "reasoning") {
    turns.add_reasoning(read_text(item["content"].otherwise(item["summary"])));
  } else if (type == "function_call") {
    turns.add_call(item["call_id"].string(), item["name"].string(), item["arguments"].string());
  } else if (type == "function_call_output") {
    turns.add_result(item["call_id"].string(), read_result(item["output"], job));
  } else if (type == "item_reference") {
    item.refuse("refers to a stored item, but this server stores none; send the item itself");
  } else {
    refuse_media(item);
    return false;
  }
  return true;
}

void refuse_state(const Field& body) {
  for (const char* name : {"previous_response_id", "conversation", "prompt", "background"}) {
    if (body[name].is_blank()) continue;
    body[name].refuse("needs stored state, which this server does not keep; send the whole conversation as input");
  }
}

}  // namespace

Job read_openai_response(const Field& body) {
  refuse_state(body);
  Job job = start_job(body);
  Turns turns;
  if (const std::string text = body["instructions"].string_or(); !text.empty()) turns.add("system", text);
  const Field input = body["input"].required();
  if (input.is_string()) {
    turns.add("user", input.string());
  } else if (!input.is_array()) {
    input.expect("a string or an array of items");
  } else {
    size_t skipped = 0;
    for (const Field& item : input.items()) skipped += read_item(item, turns, job) ? 0 : 1;
    if (skipped > 0) warn(job, fmt::format("input has {} of unknown type, which were left out", skipped));
  }

  Chat chat = turns.finish(false);
  offer_openai_tools(read_flat_tools(body["tools"], "function", "parameters", job), body, chat);
  read_effort(body["reasoning"]["effort"], chat);
  // Codex probes with no input, and gets no output.
  if (!input.is_blank()) job.inputs.emplace_back(std::move(chat));

  read_sampling(body, job);
  read_format(body["text"]["format"], job.settings);
  job.settings.max_tokens = read_max_tokens(body["max_output_tokens"]);
  job.settings.alternatives = read_alternatives(body);
  for (const Field& name : body["include"].items()) {
    if (name.string() == "message.output_text.logprobs")
      job.settings.alternatives = job.settings.alternatives.value_or(0);
  }
  job.writer = std::make_unique<ResponseWriter>(body, job);
  return job;
}

}  // namespace caravan::dialects
