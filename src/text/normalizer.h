#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "text/pattern.h"
#include "text/unicode.h"

namespace caravan {

// Text on its way through the normalizers. Origins follow the bytes, because normalizing may spell a control token
// that the caller's text did not hold.
struct Passage {
  std::string text;
  std::vector<bool> supplied;  // for each byte of `text`, whether it came from the caller
  bool at_start = false;       // whether its first byte comes from the first character of the whole input

  Passage slice(ByteRange range) const;
  bool any_supplied(ByteRange range) const;
};

// One stage of tokenizer.json's `normalizer`.
using Normalizer = std::function<void(Passage&)>;

Normalizer unicode_normalizer(unicode::Form form);
Normalizer lowercase_normalizer();
Normalizer prepend_normalizer(std::string prefix);
Normalizer replace_normalizer(Pattern pattern, std::string replacement);
// Puts a space on each side of every match.
Normalizer spacing_normalizer(Pattern pattern);
Normalizer strip_normalizer(bool left, bool right);

void normalize(const std::vector<Normalizer>& stages, Passage& passage);

}  // namespace caravan
