#include "chat/prompt.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <string_view>
#include <utility>

#include "base/bisection.h"
#include "base/error.h"
#include "chat/channel_stream.h"

namespace caravan {
namespace {

// Shorter texts are tokenized whole, so that the error has their exact count.
constexpr size_t kLongTextBytes = size_t{256} << 10;
// The tokenizer's scratch is many times the size of its text.
constexpr size_t kSliceBytes = size_t{64} << 10;
// More than one cut adds to a count.
constexpr size_t kCutTokens = 64;

constexpr std::string_view kShorten = "shorten it or raise --context";

// Granite 3 reasons only when its system prompt has this.
constexpr std::string_view kResponseRequest = "<response></response>";

bool has(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

// Whether the template itself wrote `part` at `start`.
bool is_own(const MarkedText& prompt, size_t start, std::string_view part) {
  return start != std::string::npos && std::ranges::none_of(prompt.supplied, [&](const ByteRange& range) {
           return range.end > start && range.begin < start + part.size();
         });
}

bool ends_with_tag(const MarkedText& prompt, std::string_view tag) {
  const std::string_view text = std::string_view(prompt.text).substr(0, prompt.text.find_last_not_of(kWhiteSpace) + 1);
  return text.ends_with(tag) && is_own(prompt, text.size() - tag.size(), tag);
}

ReasoningTags reasoning_tags(const ChatTemplate& chat_template) {
  return has(chat_template.source(), kGemmaReasoning.close) ? kGemmaReasoning : ReasoningTags();
}

bool has_channels(std::string_view source) { return has(source, kChannelTag) && has(source, kMessageTag); }

// For a reply that starts a message.
Prompt message_prompt(const Tokenizer& tokenizer, const ChatTemplate& chat_template, const MarkedText& text,
                      std::optional<int> context) {
  Prompt prompt = raw_prompt(tokenizer, text, context);
  const ReasoningTags tags = prompt.reasoning_tags = reasoning_tags(chat_template);
  prompt.reply_start = ends_with_tag(text, tags.open) ? ReplyStart::reasoning : ReplyStart::message;
  if (has_channels(chat_template.source())) {
    prompt.may_think = ends_with_tag(text, fmt::format("{}{}", kStartTag, kAssistant));
    if (prompt.may_think) prompt.reply_start = ReplyStart::header;
  } else if (has(chat_template.source(), kResponseRequest)) {
    prompt.may_think = prompt.wraps_response = is_own(text, text.text.find(kResponseRequest), kResponseRequest);
  } else {
    prompt.may_think = template_thinks(chat_template.source()) && !ends_with_tag(text, tags.close);
  }
  return prompt;
}

// `message` is known to be well formed.
std::string content_of(const Json& message) {
  const Json content = message.value("content", Json());
  if (content.is_string()) return content;
  std::string text;
  for (const Json& part : content) text += (text.empty() ? "" : "\n") + part.at("text").get<std::string>();
  return text;
}

Prompt continued_prompt(const Tokenizer& tokenizer, const MarkedText& text, const std::string& content,
                        std::optional<int> context) {
  Prompt prompt = raw_prompt(tokenizer, text, context);
  const size_t close = content.find(kReasoningClose);
  if (!content.starts_with(kReasoningOpen)) {
    prompt.continued = content;
  } else if (close == std::string::npos) {
    prompt.reply_start = ReplyStart::reasoning;
  } else {
    const size_t start = content.find_first_not_of(kWhiteSpace, close + kReasoningClose.size());
    prompt.continued = content.substr(std::min(start, content.size()));
  }
  return prompt;
}

// gpt-oss was trained on low, medium and high.
std::string nearest_effort(const Chat& chat) {
  if (chat.thinks == false || chat.reasoning_effort == "minimal") return "low";
  return chat.reasoning_effort == "xhigh" || chat.reasoning_effort == "max" ? "high" : chat.reasoning_effort;
}

Json template_variables(const Chat& chat, const ChatTemplate& chat_template) {
  Json variables = chat.variables && !chat.variables->is_null() ? *chat.variables : Json::object();
  if (!variables.is_object()) return variables;  // for the template to refuse
  if (chat.thinks) {
    variables["enable_thinking"] = *chat.thinks;
    variables["thinking"] = *chat.thinks;
  }
  const std::string effort = has_channels(chat_template.source()) ? nearest_effort(chat) : chat.reasoning_effort;
  if (!effort.empty()) variables["reasoning_effort"] = effort;
  return variables;
}

bool starts_turn(const Message& message) { return message.role == "user"; }

}  // namespace

bool template_thinks(std::string_view source) {
  return has(source, kReasoningOpen) || has(source, kReasoningClose) || has(source, kOtherReasoningOpen) ||
         has(source, kGemmaReasoning.close) || has_channels(source);
}

std::optional<Token> find_token(const Tokenizer& tokenizer, std::string_view piece) {
  for (Token token = tokenizer.size() - 1; token >= 0; --token) {
    if (tokenizer.piece(token) == piece) return token;
  }
  return std::nullopt;
}

Prompt raw_prompt(const Tokenizer& tokenizer, const MarkedText& text, std::optional<int> context) {
  if (context) check_may_fit(tokenizer, text.text, *context);
  Prompt prompt{text.text, tokenizer.encode(text)};
  const SpecialTokens& special = tokenizer.special();
  if (special.add_bos && special.bos && (prompt.ids.empty() || prompt.ids.front() != *special.bos)) {
    prompt.ids.insert(prompt.ids.begin(), *special.bos);
  }
  return prompt;
}

Prompt chat_prompt(const Tokenizer& tokenizer, const ChatTemplate& chat_template, const Json& messages,
                   const Json& tools) {
  return message_prompt(tokenizer, chat_template, chat_template.render(messages, tools), std::nullopt);
}

Prompt chat_prompt(const Tokenizer& tokenizer, const ChatTemplate& chat_template, const Chat& chat,
                   std::optional<int> context) {
  const Json none;
  const Json& messages = chat.messages ? *chat.messages : none;
  // A model that is shown tools will try to call them.
  const bool shows_tools = chat.tools && (chat.tool_choice != ToolChoice::none || !chat.forced_tool.empty());
  const Json variables = template_variables(chat, chat_template);
  MarkedText text = chat_template.render(messages, shows_tools ? *chat.tools : none,
                                         {.variables = &variables, .continues = chat.continues, .adapts = true});
  if (chat.continues) {
    const std::string content = content_of(messages.back());
    if (!content.empty()) return continued_prompt(tokenizer, text, content, context);
  }
  // Some templates open the reasoning whatever they are told.
  if (chat.thinks == false && ends_with_tag(text, kReasoningOpen))
    text.text += fmt::format("\n{}\n\n", kReasoningClose);
  if (chat.thinks == false && ends_with_tag(text, kGemmaReasoning.open)) text.text += kGemmaReasoning.close;
  Prompt prompt = message_prompt(tokenizer, chat_template, text, context);
  if (chat.thinks == false) prompt.may_think = false;
  return prompt;
}

Prompt chat_prompt(const Tokenizer& tokenizer, const ChatTemplate& chat_template, const Conversation& conversation,
                   std::optional<int> context) {
  Json messages = Json::array();
  for (const Message& message : conversation) {
    messages.push_back({{"role", message.role}, {"content", message.content}});
  }
  return message_prompt(tokenizer, chat_template, chat_template.render(messages, nullptr), context);
}

void check_may_fit(const Tokenizer& tokenizer, std::string_view text, int context) {
  if (text.size() <= kLongTextBytes) return;
  size_t count = 0;
  for (size_t end = 0, slices = 1; end < text.size(); ++slices) {
    const size_t begin = std::exchange(end, std::min(end + kSliceBytes, text.size()));
    while (end < text.size() && end > begin + kSliceBytes - 3 && (text[end] & 0xC0) == 0x80) --end;
    // Special tokens are parsed everywhere, which can only lower the count.
    count += tokenizer.encode({.text = std::string(text.substr(begin, end - begin))}).size();
    if (count < context + slices * kCutTokens) continue;
    throw ContextExceeded(
        fmt::format("the prompt has about {} tokens, which leaves no room for a reply in the context of {}; {}",
                    count * text.size() / end, context, kShorten));
  }
}

void check_fits(const Prompt& prompt, int context) {
  if (prompt.ids.size() < static_cast<size_t>(context)) return;
  throw ContextExceeded(
      fmt::format("the prompt has {} tokens, which leaves no room for a reply in the context of {}; {}",
                  prompt.ids.size(), context, kShorten));
}

int drop_oldest_turns(Conversation& conversation, const Tokenizer& tokenizer, const ChatTemplate& chat_template,
                      int context, std::optional<int> max_tokens) {
  std::vector<ptrdiff_t> starts;
  for (ptrdiff_t at = 0; at < std::ssize(conversation); ++at) {
    if (starts_turn(conversation[at])) starts.push_back(at);
  }
  const auto turns = static_cast<int>(starts.size());
  const auto without = [&](int dropped) {
    Conversation rest = conversation;
    rest.erase(rest.begin() + starts.front(), rest.begin() + starts[dropped]);
    return rest;
  };
  const int limit = context - std::max(1, std::min(max_tokens.value_or(context), context / 4));
  const auto is_too_long = [&](int dropped) {
    // After a drop all that is left must be read again, so make room for several turns, but not with the previous one.
    const int slack = dropped > 0 && turns - dropped > 2 ? context / 4 : 0;
    return std::ssize(chat_prompt(tokenizer, chat_template, without(dropped)).ids) > limit - slack;
  };
  if (turns < 2 || !is_too_long(0)) return 0;
  // Each try renders and tokenizes all that is left, so they are few.
  const int enough = 1 + largest_passing(0, turns - 2, is_too_long);
  conversation = without(enough);
  return enough;
}

MarkedText as_plain_text(std::string text) {
  const size_t size = text.size();
  return {std::move(text), size == 0 ? std::vector<ByteRange>() : std::vector<ByteRange>{{0, size}}};
}

std::vector<Token> encode_plain(const Tokenizer& tokenizer, const std::string& text) {
  return text.empty() ? std::vector<Token>() : tokenizer.encode(as_plain_text(text));
}

std::vector<Token> encode_mid_text(const Tokenizer& tokenizer, const std::string& text) {
  if (tokenizer.strips_leading_space()) {  // a line break takes the space instead
    const std::vector<Token> lead = encode_plain(tokenizer, "\n");
    const std::vector<Token> ids = encode_plain(tokenizer, "\n" + text);
    const auto [lead_end, rest] = std::ranges::mismatch(lead, ids);
    if (lead_end == lead.end()) return {rest, ids.end()};
  }
  return encode_plain(tokenizer, text);
}

}  // namespace caravan
