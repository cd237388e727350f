// OpenAI's chat and text completions.

#include <algorithm>
#include <map>
#include <set>

#include "chat/dialects/conversation.h"
#include "chat/dialects/limits.h"
#include "chat/dialects/settings.h"
#include "text/unicode.h"

namespace caravan::dialects {
namespace {

constexpr int kUsualCompletionTokens = 16;

// In llama.cpp's form. The first token comes with the prompt, so it is left out of the second rate.
JsonText timings_of(const Reply& reply) {
  const auto rate = [](double tokens, double seconds) { return tokens > 0 && seconds > 0 ? tokens / seconds : 0; };
  const int64_t read = std::ssize(reply.prompt_ids) - reply.reused_tokens;
  return object({{"cache_n", reply.reused_tokens},
                 {"prompt_n", read},
                 {"prompt_ms", reply.prefill_seconds * 1000},
                 {"prompt_per_second", rate(read, reply.prefill_seconds)},
                 {"predicted_n", reply.ids.size()},
                 {"predicted_ms", reply.decode_seconds * 1000},
                 {"predicted_per_second", rate(std::ssize(reply.ids) - 1, reply.decode_seconds)}});
}

// The envelope that both kinds of completion have.
class ChoiceWriter : public Writer {
 public:
  ChoiceWriter(const Field& body, std::string_view id_prefix, const char* whole_kind, const char* chunk_kind)
      : id_(random_id(id_prefix)),
        whole_kind_(whole_kind),
        chunk_kind_(chunk_kind),
        streams_usage_(body["stream_options"]["include_usage"].flag_or(false)) {}

  JsonText finish() override {
    JsonText choices = array();
    for (auto& [index, choice] : whole_choices_) choices.push(std::exchange(choice, {}));
    const size_t generated = generated_tokens();
    JsonText last = envelope(choices);
    last.set("usage", object({{"prompt_tokens", usage().prompt},
                              {"completion_tokens", generated},
                              {"total_tokens", usage().prompt + generated},
                              {"prompt_tokens_details", object({{"cached_tokens", usage().cached}})}}));
    last.set("timings", timings_);
    if (given().streams && streams_usage_) emit(last);
    return last;
  }

 protected:
  virtual size_t generated_tokens() const { return usage().generated; }

  // A chunk of a stream, and otherwise the whole choice. `reply` ends it.
  void send(SequenceId index, JsonText choice, const Reply* reply) {
    choice.set("index", index).set("finish_reason", reply != nullptr ? finish_reason(*reply) : JsonText());
    if (reply != nullptr) timings_ = timings_of(*reply);
    if (!given().streams) {
      whole_choices_[index] = std::move(choice);
      return;
    }
    JsonText chunk = envelope(array({choice}));
    if (reply != nullptr) chunk.set("timings", timings_);
    emit(std::move(chunk));
  }

 private:
  JsonText envelope(const JsonText& choices) const {
    return object({{"id", id_},
                   {"object", given().streams ? chunk_kind_ : whole_kind_},
                   {"created", created_},
                   {"model", given().model}})
        .set("choices", choices);
  }

  std::string id_;
  const char* whole_kind_;
  const char* chunk_kind_;
  bool streams_usage_;
  int64_t created_ = seconds_since_1970();
  std::map<SequenceId, JsonText> whole_choices_;
  JsonText timings_;  // of the choice that ended last
};

// Only a call's first piece has an id.
JsonText call_json(const ToolCall& call) {
  if (call.id.empty()) return object({{"function", object({{"arguments", call.arguments}})}});
  return object({{"id", call.id},
                 {"type", "function"},
                 {"function", object({{"name", call.name}, {"arguments", call.arguments}})}});
}

class ChatWriter final : public ChoiceWriter {
 public:
  explicit ChatWriter(const Field& body)
      : ChoiceWriter(body, "chatcmpl-", "chat.completion", "chat.completion.chunk") {}

 private:
  void on_event(const Event& event) override {
    const auto [scores, is_first] = unsent_scores_.try_emplace(event.sequence, array());
    if (const TokenScore* score = shown_score(event)) scores->second.push(score_entry(*score));
    if (!given().streams && !event.reply) return;
    JsonText logprobs;
    if (event.score) logprobs = object({{"content", std::exchange(scores->second, array())}});
    if (!given().streams) {
      send(event.sequence, object({{"message", message_json(*event.reply)}}).set("logprobs", logprobs), &*event.reply);
      return;
    }
    // Apart from the rest: the official client counts the scores in a choice's first chunk twice.
    if (is_first) send(event.sequence, object({{"delta", object({{"role", "assistant"}, {"content", ""}})}}), nullptr);
    const JsonText delta = delta_json(event.delta);
    if (!delta.empty() || shown_score(event) != nullptr) {
      send(event.sequence, object({{"delta", delta}, {"logprobs", logprobs}}), nullptr);
    }
    if (event.reply) send(event.sequence, object({{"delta", object()}}), &*event.reply);
  }

  static JsonText delta_json(const Delta& delta) {
    JsonText result = object();
    if (!delta.reasoning.empty()) result.set("reasoning_content", delta.reasoning).set("reasoning", delta.reasoning);
    if (!delta.text.empty()) result.set("content", delta.text);
    JsonText calls = array();
    for (const auto& [index, piece] : delta.calls) calls.push(call_json(piece).set("index", index));
    if (!calls.empty()) result.set("tool_calls", calls);
    return result;
  }

  static JsonText message_json(const Reply& reply) {
    JsonText result = delta_json({.reasoning = reply.reasoning}).set("role", "assistant");
    result.set("content", reply.text.empty() && !reply.calls.empty() ? JsonText() : reply.text);
    JsonText calls = array();
    for (const ToolCall& call : reply.calls) calls.push(call_json(call));
    if (!calls.empty()) result.set("tool_calls", calls);
    return result;
  }

  std::map<SequenceId, JsonText> unsent_scores_;  // of each choice that has begun
};

size_t count_characters(std::string_view bytes) {
  return std::ranges::count_if(bytes, [](char byte) { return (byte & 0xC0) != 0x80; });
}

// Parts of characters are spelled out, since they are also keys and must differ.
std::string token_label(std::string_view piece) {
  if (unicode::valid_prefix(piece) == piece.size()) return std::string(piece);
  std::string label = "bytes:";
  for (const char byte : piece) label += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
  return label;
}

class TextWriter final : public ChoiceWriter {
 public:
  // With `only_echoes`, the one token that the engine must write is left out.
  TextWriter(const Field& body, const Job& job, bool echoes, bool only_echoes)
      : ChoiceWriter(body, "cmpl-", "text_completion", "text_completion"),
        echoes_(echoes),
        only_echoes_(only_echoes),
        has_scores_(job.settings.alternatives),
        has_regimes_(job.settings.sampling.entropy) {
    if (!echoes_ && !has_scores_) return;
    for (const Input& input : job.inputs) {
      if (const auto* raw = std::get_if<RawText>(&input)) prompts_.push_back(raw->text);
      if (const auto* infill = std::get_if<Infill>(&input)) prompts_.push_back(infill->prefix);
    }
  }

 private:
  // What a choice has not yet sent.
  struct Pending {
    std::string text;
    JsonText tokens = array();
    JsonText logprobs = array();
    JsonText alternatives = array();
    JsonText offsets = array();
    JsonText entropies = array();
    JsonText varentropies = array();
    JsonText regimes = array();
  };

  struct Choice {
    Token first_token = 0;  // of the prompt
    bool has_begun = false;
    size_t offset = 0;  // in characters from the start of the prompt
    Pending pending;
  };

  void on_open(std::span<const PreparedRequest> requests) override {
    const bool decodes = (echoes_ || has_scores_) && prompts_.empty();
    for (const PreparedRequest& request : requests) {
      const std::vector<Token>& ids = request.generation.prompt;
      if (decodes && choices_.size() % given().choices == 0) prompts_.push_back(given().tokenizer->decode(ids));
      choices_.push_back({.first_token = ids.front()});
    }
  }

  void on_event(const Event& event) override {
    Choice& choice = choices_[event.sequence];
    if (!std::exchange(choice.has_begun, true) && !prompts_.empty()) {
      begin(choice, prompts_[event.sequence / given().choices], event.prompt_scores);
    }
    if (!only_echoes_) choice.pending.text += event.delta.text;
    if (const TokenScore* score = shown_score(event); score != nullptr && !only_echoes_) {
      add_score(choice, score->token, score);
      choice.offset += count_characters(given().tokenizer->piece(score->token));
    }
    if (!event.reply && (!given().streams || (choice.pending.text.empty() && choice.pending.tokens.empty()))) return;

    const Pending sent = std::exchange(choice.pending, {});
    JsonText logprobs;
    if (has_scores_) {
      logprobs = object({{"tokens", sent.tokens}, {"token_logprobs", sent.logprobs}, {"text_offset", sent.offsets}});
      logprobs.set("top_logprobs", sent.alternatives)
          .set("entropy", sent.entropies)
          .set("varentropy", sent.varentropies);
      if (has_regimes_) logprobs.set("regime", sent.regimes);
    }
    send(event.sequence, object({{"text", sent.text}}).set("logprobs", logprobs),
         event.reply ? &*event.reply : nullptr);
  }

  size_t generated_tokens() const override { return only_echoes_ ? 0 : usage().generated; }

  void begin(Choice& choice, const std::string& prompt, const std::vector<TokenScore>& scores) const {
    std::string_view rest = prompt;
    const auto echo = [&](Token token, const TokenScore* score) {
      add_score(choice, token, score);
      // The tokenizer may have added a first token or a space, which the text lacks.
      std::string_view piece = given().tokenizer->piece(token);
      if (!rest.starts_with(piece) && piece.starts_with(' ')) piece.remove_prefix(1);
      if (!rest.starts_with(piece)) return;
      rest.remove_prefix(piece.size());
      choice.offset += count_characters(piece);
    };
    if (echoes_) choice.pending.text = prompt;
    if (echoes_ && has_scores_) echo(choice.first_token, nullptr);
    for (const TokenScore& score : scores) echo(score.token, &score);
    choice.offset = count_characters(prompt);
  }

  // A prompt's first token has no score.
  void add_score(Choice& choice, Token token, const TokenScore* score) const {
    Pending& pending = choice.pending;
    pending.tokens.push(token_label(given().tokenizer->piece(token)));
    pending.offsets.push(choice.offset);
    pending.logprobs.push(score != nullptr ? finite_logprob(score->logprob) : JsonText());
    pending.alternatives.push(score != nullptr ? alternatives_json(*score) : JsonText());
    pending.entropies.push(score != nullptr ? score->uncertainty.entropy : JsonText());
    pending.varentropies.push(score != nullptr ? score->uncertainty.varentropy : JsonText());
    if (has_regimes_) pending.regimes.push(score != nullptr && score->regime ? name_of(*score->regime) : JsonText());
  }

  // With the token itself, as OpenAI does.
  JsonText alternatives_json(const TokenScore& score) const {
    JsonText result = object();
    std::set<std::string> labels;
    const auto add = [&](Token token, float logprob) {
      const auto [label, is_new] = labels.insert(token_label(given().tokenizer->piece(token)));
      if (is_new) result.set(*label, finite_logprob(logprob));
    };
    for (const auto& [token, logprob] : score.alternatives) add(token, logprob);
    add(score.token, score.logprob);
    return result;
  }

  bool echoes_;
  bool only_echoes_;
  bool has_scores_;
  bool has_regimes_;
  std::vector<std::string> prompts_;  // only if they are echoed or offsets count from them
  std::vector<Choice> choices_;
};

// The messages go to the template as they are, which may read more of them than is checked here.
void check_message(const Field& message) {
  if (const std::string& role = message["role"].string(); role == "user" || role == "system")
    message["content"].required();
  read_text(message["content"]);
  for (const char* name : {"name", "tool_call_id", "reasoning_content", "reasoning"}) message[name].string_or();
  if (const Field audio = message["audio"]) audio.refuse("cannot be used: Caravan reads only text");
  for (const Field& call : message["tool_calls"].items()) {
    call["id"].string_or();
    call["function"]["name"].string();
    if (const Field arguments = call["function"]["arguments"]; !arguments.is_object()) arguments.string_or();
  }
}

Chat read_chat(const Field& body) {
  const Field messages = body["messages"];
  if (!messages.first()) messages.refuse("must have at least one message");
  for (const Field& message : messages.items()) check_message(message);
  if (!body["functions"].is_blank()) body["functions"].refuse("is an old form that is not supported; send tools");

  Chat chat{.messages = messages.copy(), .continues = body["continue_final_message"].flag_or(false)};
  offer_openai_tools(read_nested_tools(body["tools"]), body, chat);
  read_effort(body["reasoning_effort"], chat);
  if (const Field variables = body["chat_template_kwargs"]) {
    chat.variables = variables.as_object().copy();
    if (const Field thinks = variables["enable_thinking"]) chat.thinks = thinks.flag_or(true);
  }
  return chat;
}

std::vector<Input> read_prompts(const Field& prompt, const std::string& suffix, size_t most) {
  if (!prompt.is_string() && (!prompt.is_array() || prompt.is_blank())) {
    prompt.expect("a string, token ids, or a list of one or more of either");
  }
  const bool is_one = prompt.is_string() || prompt.first().is_number();
  if (!is_one && !suffix.empty() && prompt.items(most).size() > 1)
    prompt.refuse("must be one text if there is a suffix");
  std::vector<Input> inputs;
  for (const Field& one : is_one ? std::vector{prompt} : prompt.items(most)) {
    if (!suffix.empty()) {
      inputs.emplace_back(Infill{one.string(), suffix});
    } else if (is_one ? one.is_string() : prompt.first().is_string()) {
      inputs.emplace_back(RawText{one.string()});
    } else {
      inputs.emplace_back(RawIds{one.ids()});
    }
  }
  return inputs;
}

}  // namespace

Job read_openai_chat(const Field& body) {
  Job job = start_job(body);
  for (const Field& modality : body["modalities"].items()) modality.one_of({"text"});
  if (const Field audio = body["audio"]) audio.refuse("cannot be used: Caravan writes only text");
  job.inputs.emplace_back(read_chat(body));
  read_openai_settings(body, job);
  job.settings.max_tokens = read_max_tokens(body["max_completion_tokens"].otherwise(body["max_tokens"]));
  job.settings.alternatives = read_alternatives(body);
  job.writer = std::make_unique<ChatWriter>(body);
  return job;
}

Job read_openai_completion(const Field& body) {
  Job job = start_job(body);
  read_openai_settings(body, job);
  const std::string suffix = body["suffix"].string_or();
  job.inputs = read_prompts(body["prompt"], suffix, kMostCompletions / job.choices);
  if (const Field best_of = body["best_of"]; best_of && best_of.integer(1) > job.choices) {
    best_of.refuse("above n is not supported; raise n, and choose by logprobs");
  }
  if (const Field logprobs = body["logprobs"]; !logprobs.is_blank()) {
    job.settings.alternatives = logprobs.integer(0, kMostAlternatives);
  }

  const bool echoes = body["echo"].flag_or(false);
  if (echoes && !suffix.empty()) body["echo"].refuse("cannot be used together with suffix");
  job.settings.scores_prompt = echoes && job.settings.alternatives;
  const Field max_tokens = body["max_tokens"];
  const bool only_echoes = echoes && max_tokens && max_tokens.integer(-1) == 0;
  job.settings.max_tokens = only_echoes ? 1 : max_tokens ? read_max_tokens(max_tokens) : kUsualCompletionTokens;
  job.writer = std::make_unique<TextWriter>(body, job, echoes, only_echoes);
  return job;
}

}  // namespace caravan::dialects
