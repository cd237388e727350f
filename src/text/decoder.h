#pragma once

#include <functional>
#include <string>
#include <vector>

#include "text/pattern.h"

namespace caravan {

// What decoding drops at the start of a text.
enum class LeadingSpace { kept, one_dropped, dropped_from_first_token };

// tokenizer.json's `decoder`, as steps that each see one token, so that every token's bytes are known at load time.
struct Decoder {
  using Step = std::function<void(std::string&)>;

  std::vector<Step> steps;
  LeadingSpace leading_space = LeadingSpace::kept;
};

Decoder::Step byte_level_decoder();
Decoder::Step byte_fallback_decoder();
Decoder::Step replace_decoder(Pattern pattern, std::string replacement);

}  // namespace caravan
