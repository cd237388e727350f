#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "text/marked_text.h"

namespace caravan {

// A string or regular expression that a tokenizer stage looks for. Immutable, and safe from several threads.
class Pattern {
 public:
  static Pattern literal(std::string_view text);
  // `source` is in Oniguruma's dialect, as tokenizer.json has it.
  static Pattern regex(std::string_view source);

  // Reports the matches from left to right. A regular expression never matches across invalid UTF-8.
  void for_each_match(std::string_view text, const std::function<void(ByteRange)>& found) const;

 private:
  class Compiled;

  std::string literal_;
  std::shared_ptr<const Compiled> compiled_;  // null for a literal
};

}  // namespace caravan
