#pragma once

#include "text/tokenizer_parts.h"

namespace caravan {

// The options of tokenizer.json's BertNormalizer.
struct BertOptions {
  bool lowercase = true;
  bool strip_accents = true;
  bool clean_text = true;    // control characters are dropped, and all white space becomes spaces
  bool part_chinese = true;  // each ideograph is a word
};

Normalizer bert_normalizer(const BertOptions& options);
// What GGUF's "bert" vocabularies imply.
TextPipeline bert_pipeline(const BertOptions& options);

}  // namespace caravan
