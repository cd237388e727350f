// Ollama's chat and generate.

#include <cmath>

#include "base/stopwatch.h"
#include "chat/dialects/conversation.h"
#include "chat/dialects/settings.h"

namespace caravan::dialects {
namespace {

enum class Form { chat, generate, generate_with_context };

int64_t nanoseconds(double seconds) { return std::llround(seconds * 1e9); }

// A call that was cut off is left out, since this dialect cannot hold part of one.
JsonText whole_calls(const Reply& reply) {
  JsonText calls = array();
  int index = 0;
  for (const ToolCall& call : reply.calls) {
    const std::optional<JsonText> arguments = object_in(call.arguments);
    if (!arguments) continue;
    calls.push(object(
        {{"id", call.id}, {"function", object({{"index", index++}, {"name", call.name}, {"arguments", arguments}})}}));
  }
  return calls;
}

class LineWriter final : public Writer {
 public:
  LineWriter(Form form, const Job& job) : form_(form), name_(job.model), unloads_(job.keep_alive == 0) {}

  JsonText finish() override {
    if (!reply_) return line({}, array(), true).set("done_reason", unloads_ ? "unload" : "load");
    const JsonText calls = whole_calls(*reply_);
    if (given().streams && !calls.empty()) emit(line({}, calls, false));
    JsonText last = given().streams ? line({}, array(), true)
                                    : line({.reasoning = reply_->reasoning, .text = reply_->text}, calls, true);
    last.set("done_reason", is_cut_off(*reply_) ? "length" : "stop");
    last.set("total_duration", nanoseconds(clock_.seconds())).set("load_duration", nanoseconds(given().load_seconds));
    last.set("prompt_eval_count", usage().prompt).set("prompt_eval_duration", nanoseconds(reply_->prefill_seconds));
    // Clients divide by it.
    last.set("eval_count", usage().generated)
        .set("eval_duration", std::max<int64_t>(nanoseconds(reply_->decode_seconds), 1));
    if (form_ == Form::generate_with_context) {
      std::vector<Token> context = reply_->prompt_ids;
      context.insert(context.end(), reply_->ids.begin(), reply_->ids.end());
      last.set("context", context);
    }
    emit(last);
    return last;
  }

  // Clients parse every line, so this one is whole and says nothing.
  void keep_alive() override { emit(line({}, array(), false)); }
  void abort(const Problem& problem) override { emit(error_body(Dialect::ollama, problem)); }

 private:
  void on_event(const Event& event) override {
    if (const TokenScore* score = shown_score(event)) unsent_scores_.push(score_entry(*score));
    const bool has_news = !event.delta.text.empty() || !event.delta.reasoning.empty() || !unsent_scores_.empty();
    if (given().streams && has_news) emit(line(event.delta, array(), false));
    reply_ = event.reply;
  }

  JsonText line(const Delta& delta, const JsonText& calls, bool is_done) {
    // Clients look the name up among those that they sent.
    JsonText result =
        object({{"model", name_.empty() ? given().model : name_}, {"created_at", timestamp(seconds_since_1970())}});
    if (form_ == Form::chat) {
      JsonText message = object({{"role", "assistant"}, {"content", delta.text}});
      if (!delta.reasoning.empty()) message.set("thinking", delta.reasoning);
      if (!calls.empty()) message.set("tool_calls", calls);
      result.set("message", message);
    } else {
      result.set("response", delta.text);
      if (!delta.reasoning.empty()) result.set("thinking", delta.reasoning);
    }
    if (!unsent_scores_.empty()) result.set("logprobs", std::exchange(unsent_scores_, array()));
    return result.set("done", is_done);
  }

  Form form_;
  std::string name_;
  bool unloads_;
  Stopwatch clock_;
  JsonText unsent_scores_ = array();
  std::optional<Reply> reply_;
};

void refuse_images(const Field& holder) {
  const Field images = holder["images"];
  if (!images.is_blank()) images.refuse("cannot be used: Caravan reads only text");
}

void read_think(const Field& think, Chat& chat) {
  if (think.is_string()) return read_effort(think, chat);
  if (think) chat.thinks = think.flag_or(false);
}

Job read_settings(const Field& body) {
  Job job = start_job(body, true);
  read_ollama_loading(body, job);
  const Field options = body["options"];
  read_sampling(options, job);
  job.settings.stops = read_stops(options["stop"]);
  // 0, -1 and -2 all mean no limit.
  if (const Field most = options["num_predict"]; most && most.integer(-2) > 0)
    job.settings.max_tokens = most.integer(1);
  job.settings.alternatives = read_alternatives(body);

  const Field format = body["format"];
  if (format.is_object()) {
    job.settings.schema = format.copy();
  } else if (!format.is_blank()) {
    if (!format.is_string() || format.string() != "json") format.expect(R"("json" or a JSON schema)");
    job.settings.schema = any_object();
  }
  return job;
}

// A request to load or unload gets one object, whatever it says about streams.
void attach_writer(Form form, Job& job) {
  if (job.inputs.empty()) job.streams = false;
  job.writer = std::make_unique<LineWriter>(form, job);
}

void add_message(const Field& message, Turns& turns) {
  refuse_images(message);
  const std::string role = message["role"].string();
  const std::string text = read_text(message["content"]);
  if (role == "tool")
    return turns.add_result(message["tool_call_id"].string_or(), text, message["tool_name"].string_or());
  if (role != "assistant") return turns.add(role, text);
  turns.end_reply();
  turns.add_reasoning(message["thinking"].string_or());
  turns.add_reply(text);
  for (const Field& call : message["tool_calls"].items()) {
    const Field function = call["function"];
    const Field arguments = function["arguments"];
    if (arguments && !arguments.is_string()) arguments.as_object();
    turns.add_call(call["id"].string_or(), function["name"].string(), arguments ? arguments.json() : object());
  }
}

// Whether the request's own template only passes the prompt on. Any other would be in Go's language.
bool has_plain_template(const Field& field) {
  std::string text = field.string_or();
  std::erase(text, ' ');
  if (!text.empty() && text != "{{.Prompt}}") {
    field.refuse("is not supported; send the finished prompt with raw, or start the server with --chat-template");
  }
  return !text.empty();
}

}  // namespace

Job read_ollama_chat(const Field& body) {
  Job job = read_settings(body);
  Turns turns;
  for (const Field& message : body["messages"].items()) add_message(message, turns);
  if (!turns.empty()) {
    Chat chat = turns.finish(true);
    offer_openai_tools(read_nested_tools(body["tools"]), body, chat);
    read_think(body["think"], chat);
    job.inputs.emplace_back(std::move(chat));
  }
  attach_writer(Form::chat, job);
  return job;
}

Job read_ollama_generate(const Field& body) {
  Job job = read_settings(body);
  refuse_images(body);
  const std::string prompt = body["prompt"].string_or();
  const std::string suffix = body["suffix"].string_or();
  const std::string system = body["system"].string_or();
  const bool is_raw = has_plain_template(body["template"]) || body["raw"].flag_or(false);
  job.history = body["context"].ids();
  if (!suffix.empty()) {
    job.inputs.emplace_back(Infill{prompt, suffix});
  } else if (!prompt.empty() && is_raw) {
    job.inputs.emplace_back(RawText{prompt});
  } else if (!prompt.empty()) {
    Turns turns;
    if (!system.empty()) turns.add("system", system);
    turns.add("user", prompt);
    Chat chat = turns.finish(false);
    read_think(body["think"], chat);
    job.inputs.emplace_back(std::move(chat));
    job.without_template = RawText{system.empty() ? prompt : system + "\n\n" + prompt};
  }
  if (!system.empty() && (is_raw || !suffix.empty())) warn(job, "system is not used with raw or suffix");
  attach_writer(is_raw ? Form::generate : Form::generate_with_context, job);
  return job;
}

}  // namespace caravan::dialects
