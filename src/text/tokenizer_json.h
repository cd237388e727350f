#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "text/tokenizer_parts.h"
#include "text/vocabulary.h"

namespace caravan {

// The bulk of tokenizer.json, kept out of the tree of values, where it would take ten times the time and memory.
struct BpeTables {
  StringList spellings;
  std::vector<uint64_t> ids;  // one for each spelling
  StringList merge_lines;     // merges written as "left right"
  StringList merge_halves;    // merges written as pairs: left, right, left, right...
};

// Returns the document with `model.vocab` and `model.merges` empty and their contents in `tables`.
Json parse_tokenizer_json(std::string_view text, BpeTables& tables);

// The normalizer, pre-tokenizer and decoder that `document` declares. Throws, naming it, on an unknown stage.
TextPipeline read_pipeline(const Json& document);

// The value at `key`; null if `object` has none or is not an object.
const Json& member(const Json& object, const char* key);

}  // namespace caravan
