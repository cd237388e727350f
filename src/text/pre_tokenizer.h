#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "text/pattern.h"

namespace caravan {

// A stretch of text that no token may reach out of. Never empty, and valid only during the call that passes it.
struct Word {
  std::string_view text;
  bool at_start = false;  // of the whole input
};

using WordSink = std::function<void(Word)>;
// One stage of tokenizer.json's `pre_tokenizer`: cuts or rewrites a word and passes on the results.
using PreTokenizer = std::function<void(Word, const WordSink&)>;

// What becomes of the text that a pattern matches.
enum class SplitBehavior { removed, isolated, merged_with_previous, merged_with_next, contiguous };
// Which words get a leading space marker if they have none.
enum class PrependScheme { always, first, never };

PreTokenizer split_stage(Pattern pattern, SplitBehavior behavior = SplitBehavior::isolated, bool invert = false);
PreTokenizer digits_stage(bool individual);
PreTokenizer punctuation_stage(SplitBehavior behavior);
// Drops white space.
PreTokenizer whitespace_split_stage();
// Drops white space, and parts word characters from the others.
PreTokenizer whitespace_stage();
// Spells the bytes as a byte-level vocabulary does, after GPT-2's split if `use_regex`.
PreTokenizer byte_level_stage(bool add_prefix_space, bool use_regex);
PreTokenizer metaspace_stage(std::string marker, PrependScheme scheme, bool split);

void pre_tokenize(std::span<const PreTokenizer> stages, Word word, const WordSink& sink);

}  // namespace caravan
