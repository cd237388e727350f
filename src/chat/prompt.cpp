#include "chat/prompt.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <string_view>

#include "base/error.h"
#include "chat/text_streams.h"

namespace caravan {
namespace {

bool ends_inside_reasoning(const MarkedText& prompt) {
  const std::string_view text = std::string_view(prompt.text).substr(0, prompt.text.find_last_not_of(kWhiteSpace) + 1);
  if (!text.ends_with(kReasoningOpen)) return false;
  const size_t tag = text.size() - kReasoningOpen.size();
  return std::none_of(prompt.supplied.begin(), prompt.supplied.end(),
                      [&](const ByteRange& range) { return range.end > tag && range.begin < text.size(); });
}

bool starts_turn(const Message& message) { return message.role == "user"; }

}  // namespace

Prompt raw_prompt(const Tokenizer& tokenizer, const MarkedText& text) {
  Prompt prompt{text.text, tokenizer.encode(text)};
  const SpecialTokens& special = tokenizer.special();
  if (special.add_bos && special.bos && (prompt.ids.empty() || prompt.ids.front() != *special.bos)) {
    prompt.ids.insert(prompt.ids.begin(), *special.bos);
  }
  return prompt;
}

Prompt chat_prompt(const Tokenizer& tokenizer, const ChatTemplate& chat_template, const Json& messages,
                   const Json& tools) {
  const MarkedText text = chat_template.render(messages, tools);
  Prompt prompt = raw_prompt(tokenizer, text);
  prompt.reply_start = ends_inside_reasoning(text) ? ReplyStart::reasoning : ReplyStart::message;
  return prompt;
}

Prompt chat_prompt(const Tokenizer& tokenizer, const ChatTemplate& chat_template, const Conversation& conversation) {
  Json messages = Json::array();
  for (const Message& message : conversation) {
    messages.push_back({{"role", message.role}, {"content", message.content}});
  }
  return chat_prompt(tokenizer, chat_template, messages, nullptr);
}

void check_fits(const Prompt& prompt, int context) {
  if (prompt.ids.size() < static_cast<size_t>(context)) return;
  fail("the prompt has {} tokens, which leaves no room for a reply in the context of {}; shorten it or raise --context",
       prompt.ids.size(), context);
}

int drop_oldest_turns(Conversation& conversation, const Tokenizer& tokenizer, const ChatTemplate& chat_template,
                      int context, std::optional<int> max_tokens) {
  const auto measure = [&] { return std::ssize(chat_prompt(tokenizer, chat_template, conversation).ids); };
  const int limit = context - std::max(1, std::min(max_tokens.value_or(context), context / 4));
  int dropped = 0;
  for (auto turns = std::count_if(conversation.begin(), conversation.end(), starts_turn); turns > 1; --turns) {
    // After a drop all that is left must be read again, so make room for several turns, but not with the previous one.
    const int slack = dropped > 0 && turns > 2 ? context / 4 : 0;
    if (measure() <= limit - slack) break;
    const auto oldest = std::find_if(conversation.begin(), conversation.end(), starts_turn);
    conversation.erase(oldest, std::find_if(oldest + 1, conversation.end(), starts_turn));
    ++dropped;
  }
  return dropped;
}

}  // namespace caravan
