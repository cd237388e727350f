#pragma once

#include <algorithm>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "chat/tiny_vocabulary.h"
#include "text/grammar/matcher.h"

namespace caravan {

// The tiny vocabulary, and tokens that cross JSON's boundaries, are long, or have the bytes of another.
struct SampleVocabulary {
  static std::vector<std::string> words() {
    std::vector<std::string> list = {"a",   "ab",  "abc",  "abab",  "ba",     "▁{",  "{\"", "\":", "\",\"",
                                     "\"}", "a\"", "\\n",  "\\u00", "12",     "0.5", "é",   "éa",  "東京",
                                     "🐪",   "🐪!",  "true", "▁▁",    "<call>", "((",  "))",  "a1"};
    for (const size_t length : {16, 17, 40}) list.emplace_back(length, 'a');
    return list;
  }

  static const SampleVocabulary& get() {
    static const SampleVocabulary vocabulary;
    return vocabulary;
  }

  TinyVocabulary tiny{{}, words()};
  std::shared_ptr<const TokenIndex> index = index_tokens(tiny.tokenizer);
};

inline const Tokenizer& sample_tokenizer() { return SampleVocabulary::get().tiny.tokenizer; }
inline Token token(const std::string& text) { return SampleVocabulary::get().tiny.id(text); }

inline Matcher matcher_for(const Grammar& grammar, TextPlace place = TextPlace::middle) {
  return {grammar, SampleVocabulary::get().index, place};
}

inline bool matches(const Grammar& grammar, std::string_view text) {
  Matcher matcher = matcher_for(grammar);
  return matcher.accept(text) && matcher.is_complete();
}

inline std::vector<Token> allowed_tokens(Matcher& matcher) {
  std::vector<float> logits(sample_tokenizer().size() + 70);
  matcher.mask(logits, -1);
  std::vector<Token> allowed;
  for (size_t id = 0; id < logits.size(); ++id) {
    if (logits[id] == 0) allowed.push_back(static_cast<Token>(id));
  }
  return allowed;
}

// A whole text drawn through the masks, or nothing if it has not ended soon. Closing marks are favoured.
inline std::optional<std::string> random_text(const Grammar& grammar, std::mt19937& random) {
  Matcher matcher = matcher_for(grammar);
  std::string text;
  for (int step = 0; step < 400; ++step) {
    const std::vector<Token> allowed = allowed_tokens(matcher);
    Token drawn = allowed[random() % allowed.size()];
    for (const char closer : {'"', ']', '}', '@', '.'}) {
      const Token id = token(fmt::format("<0x{:02X}>", static_cast<int>(closer)));
      if (random() % 5 == 0 && std::ranges::binary_search(allowed, id)) drawn = id;
    }
    if (!matcher.accept(drawn)) throw std::logic_error("a token of the mask was refused after " + text);
    if (sample_tokenizer().is_control(drawn)) return text;
    text += sample_tokenizer().piece(drawn);
  }
  return std::nullopt;
}

// The message of the Error that `action` throws.
template <class Action>
std::string refusal(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "(no error)";
}

inline std::string times(std::string_view text, size_t count) {
  std::string result;
  while (count-- > 0) result += text;
  return result;
}

}  // namespace caravan
