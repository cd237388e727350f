#include "text/bert_pipeline.h"

#include <utility>

namespace caravan {
namespace {

// The gap from U+2B820 to U+2B91F is that of `tokenizers`.
constexpr std::string_view kIdeograph = R"([\x{3400}-\x{4DBF}\x{4E00}-\x{9FFF}\x{F900}-\x{FAFF}\x{20000}-\x{2A6DF})"
                                        R"(\x{2A700}-\x{2B81F}\x{2B920}-\x{2CEAF}\x{2F800}-\x{2FA1F}])";

}  // namespace

Normalizer bert_normalizer(const BertOptions& options) {
  std::vector<Normalizer> stages;
  if (options.clean_text) {
    stages.push_back(replace_normalizer(Pattern::regex(R"((?![\t\n\r])[\p{Cc}\p{Cf}\p{Co}\x{FFFD}])"), ""));
    stages.push_back(replace_normalizer(Pattern::regex(R"((?! )\s)"), " "));
  }
  if (options.part_chinese) stages.push_back(spacing_normalizer(Pattern::regex(kIdeograph)));
  if (options.strip_accents) {
    stages.push_back(unicode_normalizer(unicode::Form::nfd));
    stages.push_back(replace_normalizer(Pattern::regex(R"(\p{Mn})"), ""));
  }
  if (options.lowercase) stages.push_back(lowercase_normalizer());
  return [stages = std::move(stages)](Passage& passage) { normalize(stages, passage); };
}

TextPipeline bert_pipeline(const BertOptions& options) {
  return {{bert_normalizer(options)},
          {whitespace_split_stage(), punctuation_stage(SplitBehavior::isolated)},
          word_piece_decoder(WordPiece().prefix, true),
          "BERT's"};
}

}  // namespace caravan
