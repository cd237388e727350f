#include "chat/preparer.h"

#include <nlohmann/json.hpp>

#include <utility>

#include "base/stopwatch.h"

namespace caravan {

Preparer::Preparer(Tokenizer tokenizer, std::optional<ChatTemplate> chat_template)
    : tokenizer_(std::move(tokenizer)), chat_template_(std::move(chat_template)) {}

Prompt Preparer::prompt(const Request& request) const {
  if (const auto* raw = std::get_if<RawText>(&request.input)) return raw_prompt(tokenizer_, {.text = raw->text});
  if (const auto* raw = std::get_if<RawIds>(&request.input)) return {.ids = raw->ids};
  if (std::holds_alternative<Infill>(request.input)) fail("this model cannot fill in the middle; leave the suffix out");
  if (!chat_template_) fail("this model has no chat template; give one with --chat-template, or send raw text");
  if (const auto* chat = std::get_if<Chat>(&request.input)) {
    return chat_prompt(tokenizer_, *chat_template_, *chat->messages, chat->tools ? *chat->tools : Json());
  }
  return chat_prompt(tokenizer_, *chat_template_, std::get<Conversation>(request.input));
}

PreparedRequest Preparer::prepare(const Request& request, int context) const {
  const Stopwatch clock;
  validate(request);
  Prompt made = prompt(request);
  if (made.ids.empty()) fail("the prompt is empty, and this model has no token to start a text with; give some text");
  try {
    check_fits(made, context);
  } catch (const Error& error) {
    throw ContextExceeded(error.what());
  }
  return {.generation = {.prompt = std::move(made.ids),
                         .sampling = request.sampling,
                         .max_tokens = request.max_tokens,
                         .end_tokens = tokenizer_.special().end,
                         .alternatives = request.alternatives,
                         .scores_prompt = request.scores_prompt,
                         .embeds = request.embeds},
          .decoder = ReplyDecoder(tokenizer_, made.reply_start, request.stops),
          .seconds = clock.seconds()};
}

}  // namespace caravan
