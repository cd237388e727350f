#include <map>

#include "chat/awkward_templates.h"
#include "chat/dialects/job.h"
#include "chat/tiny_vocabulary.h"
#include "harness.h"
#include "targets.h"
#include "text/unicode.h"

namespace caravan::dialects {
namespace {

using fuzz::require;

constexpr int kContext = 4096;
constexpr size_t kMostReplyBytes = 400;
constexpr size_t kFormats = 9;

constexpr Job (*kReaders[])(const Field&) = {read_openai_chat,     read_openai_completion, read_openai_embeddings,
                                             read_openai_response, read_anthropic_message, read_ollama_chat,
                                             read_ollama_generate, read_ollama_embed,      read_ollama_embeddings};
constexpr JsonText (*kConsultations[])(const Field&, const Preparer&) = {count_tokens, tokenize, detokenize};

// One for each ToolFormat, in order.
std::string template_of(size_t format) {
  constexpr const char* kCalls[] = {"",
                                    "<tool_call>{{ f | tojson }}</tool_call>",
                                    R"({"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}})",
                                    "[TOOL_CALLS][{{ f | tojson }}]",
                                    "[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}",
                                    "{# <|tool_call|> #}"};
  if (format >= std::size(kCalls)) return std::vector{kQwen, kGemma, kHarmony}[format - std::size(kCalls)];
  return std::string(format == 0 ? "" : "{{ tools | tojson }}") +
         "{% for m in messages %}{{ m.role }}:{{ m.content }}{% for c in m.tool_calls %}{% set f = c.function %}" +
         kCalls[format] + "{% endfor %}<|end|>{% endfor %}{{ '<think>' if enable_thinking }}";
}

std::vector<std::string> tags_of(ToolFormat format) {
  if (format == ToolFormat::gemma4) return kGemmaTags;
  if (format == ToolFormat::harmony) return kHarmonyTags;
  return {"<tool_call>", "</tool_call>", "<|python_tag|>", "<|tool_call|>",  "[TOOL_CALLS]",
          "[ARGS]",      "[CALL_ID]",    "<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"};
}

struct Model : TinyVocabulary {
  explicit Model(size_t format)
      : TinyVocabulary(tags_of(static_cast<ToolFormat>(format)), {"\n\n", "\":", "\"}", "></", "é"}),
        preparer(tokenizer, ChatTemplate::from_gguf(metadata, template_of(format))) {}

  Preparer preparer;
};

void check_text(std::string_view text) { require(unicode::valid_prefix(text) == text.size(), "text is UTF-8"); }

void check_answer(const JsonText& answer) {
  try {
    to_tree(answer);
  } catch (const Error& error) {
    require(std::string_view(error.what()).find("nested") != std::string_view::npos, "an answer is JSON");
  }
}

void add(const Delta& delta, Reply& reply) {
  check_text(delta.reasoning);
  check_text(delta.text);
  reply.reasoning += delta.reasoning;
  reply.text += delta.text;
  for (const auto& [index, piece] : delta.calls) {
    check_text(piece.arguments);
    if (index == std::ssize(reply.calls)) reply.calls.push_back({piece.id, piece.name});
    reply.calls.at(index).arguments += piece.arguments;
  }
}

// The constraint is dropped at the first token that it forbids, so that the decoder meets every text.
void follow(std::shared_ptr<Constraint>& constraint, Token token, int vocabulary) {
  if (!constraint) return;
  std::vector<float> logits(vocabulary);
  if (constraint->is_active()) constraint->mask(logits);
  logits[token] == kForbidden ? constraint.reset() : constraint->accept(token);
}

// Stands in for the engine and the responder.
void write_reply(PreparedRequest& request, SequenceId sequence, const std::vector<Token>& ids, Writer& writer) {
  Generation& generation = request.generation;
  Reply reply{.finish_reason = FinishReason::end_token, .embedding = {0.6F, 0.8F}, .prompt_ids = generation.prompt};
  if (generation.embeds) return writer.take({.sequence = sequence, .reply = reply});
  for (const Token& token : ids) {
    follow(generation.constraint, token, request.decoder.tokenizer().size());
    const bool is_end = request.decoder.is_end(token);
    Event event{sequence, request.decoder.push(token, is_end || &token == &ids.back())};
    event.token = token;
    if (generation.alternatives) event.score = {token, -1, std::vector<Alternative>(*generation.alternatives)};
    if (generation.scores_prompt && reply.ids.empty()) event.prompt_scores.resize(generation.prompt.size() - 1);
    reply.ids.push_back(token);
    add(event.delta, reply);
    if (!is_end) reply.finish_reason = request.decoder.stopped() ? FinishReason::stop_string : FinishReason::max_tokens;
    if (is_end) reply.finish_reason = FinishReason::end_token;
    if (is_end || request.decoder.stopped() || &token == &ids.back()) event.reply = reply;
    writer.take(event);
    if (event.reply) return;
  }
}

void answer(Job job, const Model& model, std::string_view written) {
  std::vector<PreparedRequest> requests = prepare(job, model.preparer, kContext, [](const PreparedRequest&) {});
  job.writer->open({job.model, model.tokenizer, job.streams, job.choices}, requests);
  const std::vector<Token> ids = model.spell(written.empty() ? "</s>" : written.substr(0, kMostReplyBytes));
  for (size_t index = 0; index < requests.size(); ++index) {
    write_reply(requests[index], index, index == 0 ? ids : std::vector{ids.back()}, *job.writer);
  }
  check_answer(job.writer->finish());
  for (const Frame& frame : job.writer->take_frames()) check_answer(frame.value);
}

}  // namespace
}  // namespace caravan::dialects

void caravan::fuzz::api(std::string_view input) {
  using namespace dialects;
  static std::map<size_t, Model> models;
  const size_t route = take_choice(input, std::size(kReaders) + std::size(kConsultations));
  const size_t format = take_choice(input, kFormats);
  const Model& model = models.try_emplace(format, format).first->second;
  const std::vector<std::string_view> parts = parts_of(input);
  succeeds([&] {
    const std::shared_ptr<const Json> tree = parse_body(parts.front());
    const Field body(*tree);
    if (route < std::size(kReaders)) return answer(kReaders[route](body), model, parts.size() > 1 ? parts[1] : "");
    check_answer(kConsultations[route - std::size(kReaders)](body, model.preparer));
  });
}
