#pragma once

#include <bitset>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "text/normalizer.h"

namespace caravan {

// A token that is cut out of the text whole, before the rest is split into words.
struct AddedToken {
  Token id = 0;
  std::string content;
  bool special = false;
  bool normalized = false;   // looked for in the normalized text, not the original
  bool lstrip = false;       // swallows the white space before it
  bool rstrip = false;       // swallows the white space after it
  bool single_word = false;  // only where no word character touches it
  bool verbatim = false;     // `content` is written as normalized text is, like SentencePiece's user-defined pieces
};

// Whether a caller's text must never yield the token: it is special, or it is a tag such as </think> or [TOOL_CALLS],
// which models leave unflagged so that it shows in replies.
bool is_structure(const AddedToken& token);

// Many models name only the token that ends a document, and would run on past the end of their turn.
bool is_well_known_end(std::string_view content);

// Finds added tokens: the leftmost, and of those the longest.
class AddedTokenMatcher {
 public:
  // Takes those of `tokens` whose `normalized` flag is as given.
  AddedTokenMatcher(const std::vector<AddedToken>& tokens, bool normalized, const std::vector<Normalizer>& normalizers);

  // Reports the tokens and the non-empty stretches between them, in order.
  void split(const Passage& passage, const std::function<void(Token)>& token,
             const std::function<void(ByteRange)>& between) const;

 private:
  struct Entry {
    std::string pattern;
    AddedToken token;
    // For structure: how many leading bytes of `pattern` a caller may supply. They are the normalizer's space marker.
    std::optional<size_t> guarded_from;
  };

  const Entry* longest_at(const Passage& passage, size_t begin) const;

  std::vector<Entry> entries_;  // sorted by pattern
  std::bitset<256> first_bytes_;
};

}  // namespace caravan
