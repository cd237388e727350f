#include "chat/infill.h"

#include <string_view>

#include "base/error.h"

namespace caravan {
namespace {

struct InfillTags {
  std::string_view prefix;
  std::string_view suffix;
  std::string_view middle;  // if empty, the suffix comes first
};

constexpr InfillTags kInfillTags[] = {
    {"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"},  // Qwen, CodeGemma, Granite 4
    {"<fim_prefix>", "<fim_suffix>", "<fim_middle>"},        // StarCoder, Granite 3
    {"<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"},  // DeepSeek
    {" <PRE>", " <SUF>", " <MID>"},                          // Code Llama
    {"▁<PRE>", "▁<SUF>", "▁<MID>"},                          // the same, as added tokens
    {"[PREFIX]", "[SUFFIX]", ""},                            // Codestral
};

// Models go on to the next file of their training data with these.
constexpr std::string_view kEnds[] = {"<|fim_pad|>", "<|file_sep|>", "<|repo_name|>", "<|file_separator|>",
                                      "<fim_pad>",   "<file_sep>",   " <EOT>"};

const InfillTags* find_tags(const Tokenizer& tokenizer) {
  const auto has = [&](std::string_view tag) { return tag.empty() || find_token(tokenizer, tag); };
  for (const InfillTags& tags : kInfillTags) {
    if (has(tags.prefix) && has(tags.suffix) && has(tags.middle)) return &tags;
  }
  return nullptr;
}

}  // namespace

bool can_infill(const Tokenizer& tokenizer) { return find_tags(tokenizer) != nullptr; }

Prompt infill_prompt(const Tokenizer& tokenizer, const Infill& infill) {
  const InfillTags* tags = find_tags(tokenizer);
  if (!tags) fail("this model has no tokens for filling in the middle; leave the suffix out, or use a code model");
  Prompt prompt = raw_prompt(tokenizer, {});
  const auto add = [&](std::string_view tag, const std::string& text, const std::vector<Token>& ids) {
    if (const std::optional<Token> token = find_token(tokenizer, tag)) prompt.ids.push_back(*token);
    prompt.ids.insert(prompt.ids.end(), ids.begin(), ids.end());
    prompt.text.append(tag).append(text);
  };
  const auto add_suffix = [&] { add(tags->suffix, infill.suffix, encode_mid_text(tokenizer, infill.suffix)); };
  if (tags->middle.empty()) add_suffix();
  add(tags->prefix, infill.prefix, encode_plain(tokenizer, infill.prefix));
  if (!tags->middle.empty()) {
    add_suffix();
    add(tags->middle, "", {});
  }
  for (const std::string_view end : kEnds) {
    if (const std::optional<Token> token = find_token(tokenizer, end)) prompt.more_end_tokens.push_back(*token);
  }
  return prompt;
}

}  // namespace caravan
