#include "chat/dialects/job.h"

#include <algorithm>

#include "chat/dialects/limits.h"
#include "text/unicode.h"

namespace caravan::dialects {
namespace {

void check_id(Token id, const Tokenizer& tokenizer, const char* field) {
  if (id < tokenizer.size()) return;
  throw BadField(
      field, fmt::format("{} has the token id {}, but this model's ids end at {}", field, id, tokenizer.size() - 1));
}

// With the tokens that the model expects at both ends.
std::vector<Token> framed_ids(const Tokenizer& tokenizer, const MarkedText& text) {
  std::vector<Token> ids = raw_prompt(tokenizer, text).ids;
  if (const std::optional<Token> closing = tokenizer.special().closing) ids.push_back(*closing);
  return ids;
}

RawIds ids_to_embed(Job& job, std::string text, const Tokenizer& tokenizer, int context) {
  RawIds raw{framed_ids(tokenizer, as_plain_text(std::move(text)))};
  if (std::ssize(raw.ids) <= context) return raw;
  if (!job.truncates) {
    throw ContextExceeded(
        fmt::format("an input has {} tokens, which is more than the context of {}; split it, or ask to truncate "
                    "(over HTTP, with /api/embed)",
                    raw.ids.size(), context));
  }
  const int kept_at_end = tokenizer.special().closing ? 1 : 0;
  raw.ids.erase(raw.ids.begin() + context - kept_at_end, raw.ids.end() - kept_at_end);
  warn(job, fmt::format("input was cut to {} tokens, as truncate allows", raw.ids.size()));
  return raw;
}

void put_history_first(const Job& job, Generation& generation, const Tokenizer& tokenizer, int context) {
  std::vector<Token>& prompt = generation.prompt;
  if (tokenizer.special().add_bos && prompt.front() == tokenizer.special().bos) prompt.erase(prompt.begin());
  prompt.insert(prompt.begin(), job.history.begin(), job.history.end());
  if (std::ssize(prompt) < context) return;
  throw ContextExceeded(fmt::format(
      "with the ids of \"context\" the prompt has {} tokens, which leaves no room for a reply in the context of {}; "
      "send fewer",
      prompt.size(), context));
}

void keep_within(int context, Generation& generation) {
  const auto room = static_cast<int>(context - std::ssize(generation.prompt));
  if (room < 1) {
    throw ContextExceeded(
        fmt::format("the prompt has {} tokens, which leaves no room in options.num_ctx of {}; raise that",
                    generation.prompt.size(), context));
  }
  generation.max_tokens = std::min(generation.max_tokens.value_or(room), room);
}

void check_totals(const Generation& latest, size_t requests, size_t tokens) {
  if (latest.constraint && requests > kMostConstrained) {
    fail("with tools, a format or a grammar, the limit of n times the prompts is {}", kMostConstrained);
  }
  if (requests > 1 && tokens > kMostBatchTokens) {
    fail("the prompts have more than {} tokens together; send fewer in one request", kMostBatchTokens);
  }
  if (latest.scores_prompt && tokens * (1 + latest.alternatives.value_or(0)) > kMostScores) {
    fail("echo and logprobs ask for more than {} log-probabilities; send fewer prompts, or lower logprobs",
         kMostScores);
  }
}

}  // namespace

void warn(Job& job, std::string warning) {
  if (std::ranges::find(job.warnings, warning) == job.warnings.end()) job.warnings.push_back(std::move(warning));
}

std::vector<PreparedRequest> prepare(Job& job, const Preparer& preparer, int context,
                                     const std::function<void(const PreparedRequest&)>& made) {
  const Tokenizer& tokenizer = preparer.tokenizer();
  Request request = std::exchange(job.settings, {});
  std::vector<Input> inputs = std::exchange(job.inputs, {});
  if (auto raw = std::exchange(job.without_template, {}); raw && !preparer.has_chat_template()) {
    warn(job, "this model has no chat template, so the prompt is continued as raw text");
    inputs = {std::move(*raw)};
  }
  if (job.context > context) {
    warn(job, fmt::format("options.num_ctx is above the context of {}, which --context sets", context));
  }
  for (const auto& bias : request.sampling.biases) check_id(bias.first, tokenizer, "logit_bias");
  for (const Token id : job.history) check_id(id, tokenizer, "context");

  const int own_context = std::min(context, job.context.value_or(context));
  const uint64_t first_seed = request.sampling.seed;
  std::vector<PreparedRequest> prepared;
  size_t tokens = 0;
  for (Input& input : inputs) {
    if (const auto* raw = std::get_if<RawIds>(&input)) {
      for (const Token id : raw->ids) check_id(id, tokenizer, "prompt");
    }
    if (request.embeds) input = ids_to_embed(job, std::move(std::get<RawText>(input).text), tokenizer, own_context);
    request.input = std::move(input);
    for (int choice = 0; choice < job.choices; ++choice) {
      request.sampling.seed = first_seed + choice;
      Generation& generation = prepared.emplace_back(preparer.prepare(request, context)).generation;
      if (!job.history.empty()) put_history_first(job, generation, tokenizer, context);
      if (own_context < context && !request.embeds) keep_within(own_context, generation);
      tokens += generation.prompt.size();
      check_totals(generation, inputs.size() * job.choices, tokens);
      made(prepared.back());
    }
  }
  return prepared;
}

JsonText count_tokens(const Field& body, const Preparer& preparer) {
  if (const size_t size = body.json().text().size(); size > kMostTokenizedBytes) {
    fail("there are {} bytes to count, and the limit is {}; count them in parts", size, kMostTokenizedBytes);
  }
  Job job = read_anthropic_message(body);
  job.settings.input = std::move(job.inputs.front());
  return object({{"input_tokens", preparer.prompt(job.settings).ids.size()}});
}

JsonText tokenize(const Field& body, const Preparer& preparer) {
  const Tokenizer& tokenizer = preparer.tokenizer();
  const bool gives_pieces = body["with_pieces"].flag_or(false);
  const std::string& content = body["content"].string_within(gives_pieces ? kMostPieceBytes : kMostTokenizedBytes);
  const MarkedText text = body["parse_special"].flag_or(true) ? MarkedText{content} : as_plain_text(content);
  const std::vector<Token> ids =
      body["add_special"].flag_or(false) ? framed_ids(tokenizer, text) : tokenizer.encode(text);
  if (!gives_pieces) return object({{"tokens", ids}});

  JsonText tokens = array();
  for (const Token id : ids) {
    const std::string_view piece = tokenizer.piece(id);
    const bool is_text = unicode::valid_prefix(piece) == piece.size();
    tokens.push(
        object({{"id", id}, {"piece", is_text ? JsonText(piece) : std::vector<uint8_t>(piece.begin(), piece.end())}}));
  }
  return object({{"tokens", tokens}});
}

JsonText detokenize(const Field& body, const Preparer& preparer) {
  const std::vector<Token> ids = body["tokens"].required().ids();
  for (const Token id : ids) check_id(id, preparer.tokenizer(), "tokens");
  return object({{"content", preparer.tokenizer().decode(ids)}});
}

}  // namespace caravan::dialects
