#include "text/pipeline_comparison.h"

#include <random>
#include <string>
#include <vector>

#include "text/unicode.h"

namespace caravan {
namespace {

constexpr int kTexts = 600;
constexpr int kFragmentsPerText = 24;

// Every ASCII character, runs that patterns count, and members of each Unicode category and of the large scripts.
std::vector<std::string> fragments() {
  std::vector<std::string> all = {"'s",  "'T",  "'re", "'VE",  "'m",    "'Ll",  "'d",     "1234567890123", "42",
                                  "...", "://", "the", "HTTP", "Camel", "\r\n", "\n\n\n", "    ",          "e\u0301"};
  all.insert(all.end(), {"\u4ECA\u5929", "\u0661\u0662\u0663\u0664", std::string(40, 'a'), std::string(40, ' ')});
  for (const char* common : {" ", "\n", "a", "Z", "7", "."}) all.insert(all.end(), 12, common);
  for (char32_t code = 1; code < 0x80; ++code) unicode::append_character(all.emplace_back(), code);
  for (const char32_t code : std::u32string_view(
           U"\u0085\u00A0\u00AB\u00B2\u00BD\u00C9\u00DF\u00E9\u01C5\u02B0\u0301\u03A9\u0416\u044F\u05D0\u060C\u0645"
           U"\u0661\u0928\u093E\u094D\u0964\u0E01\u1EC7\u200D\u2003\u2014\u2019\u2026\u2028\u20AC\u20E3\u212B\u2167"
           U"\u2192\u2581\u3000\u3002\u3042\u30BF\u30FC\u6771\uC548\uFB01\uFE0F\uFF0C\uFF21\U0001F680\U00020BB7")) {
    unicode::append_character(all.emplace_back(), code);
  }
  return all;
}

Passage normalized(const TextPipeline& pipeline, const std::string& text, bool at_start) {
  Passage passage{text, std::vector<bool>(text.size()), at_start};
  normalize(pipeline.normalizers, passage);
  return passage;
}

std::vector<std::string> words_of(const TextPipeline& pipeline, const std::string& text, bool at_start) {
  const Passage passage = normalized(pipeline, text, at_start);
  std::vector<std::string> words;
  if (passage.text.empty()) return words;
  pre_tokenize(pipeline.pre_tokenizers, {passage.text, passage.at_start},
               [&](Word word) { words.emplace_back(word.text); });
  return words;
}

}  // namespace

bool make_same_words(const TextPipeline& first, const TextPipeline& second) {
  const std::vector<std::string> parts = fragments();
  std::minstd_rand random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the texts are the same every time
  for (int index = 0; index < kTexts; ++index) {
    std::string text;
    for (int count = 0; count < kFragmentsPerText; ++count) text += parts[random() % parts.size()];
    const bool at_start = index % 2 == 0;
    if (words_of(first, text, at_start) != words_of(second, text, at_start)) return false;
  }
  return true;
}

bool composes_accents(const TextPipeline& pipeline) { return normalized(pipeline, "e\u0301", true).text == "\u00E9"; }

}  // namespace caravan
