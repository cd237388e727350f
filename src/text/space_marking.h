#pragma once

#include <string>
#include <string_view>

#include "text/tokenizer_parts.h"

namespace caravan {

// Which stretches of text between added tokens get a leading space marker.
enum class SpacePrefix {
  none,
  every,             // SentencePiece's own rule
  every_if_missing,  // the two rules of tokenizer.json's Metaspace
  first_if_missing,
};

// The stages around a vocabulary in SentencePiece's spelling.
TextPipeline space_marking_pipeline(SpacePrefix prefix);

std::string with_markers(std::string_view text);
std::string with_spaces(std::string_view spelling);

}  // namespace caravan
