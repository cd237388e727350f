#include "text/word_piece.h"

#include <algorithm>
#include <utility>

#include "text/spelling.h"
#include "text/unicode.h"

namespace caravan {
namespace {

bool is_longer_than(std::string_view word, size_t characters) {
  for (; !word.empty() && characters > 0; --characters) word.remove_prefix(unicode::first_character(word).size);
  return !word.empty();
}

bool joins_previous_word(std::string_view token) {
  constexpr std::string_view kStarts[] = {".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"};
  return std::ranges::any_of(kStarts, [&](std::string_view start) { return token.starts_with(start); });
}

}  // namespace

void WordPiece::encode(const Bpe& tokens, std::string_view word, std::vector<Token>& out) const {
  if (is_longer_than(word, most_characters)) return out.push_back(unknown);
  const size_t before = out.size();
  std::string spelling;
  while (!word.empty()) {
    std::optional<Token> id;
    std::string_view part = word;
    for (; !part.empty(); part.remove_suffix(unicode::last_character(part).size)) {
      id = tokens.vocabulary().find(spelling.assign(out.size() == before ? "" : prefix).append(part));
      if (id && !tokens.is_withheld(*id)) break;
    }
    if (!id || part.empty()) {
      out.resize(before);
      return out.push_back(unknown);
    }
    out.push_back(*id);
    word.remove_prefix(part.size());
  }
}

Decoder word_piece_decoder(std::string prefix, bool cleanup) {
  const auto step = [prefix = std::move(prefix), cleanup](std::string& token) {
    if (token.starts_with(prefix)) {
      token.erase(0, prefix.size());
    } else if (!cleanup || !joins_previous_word(token)) {
      token.insert(token.begin(), ' ');
    }
  };
  return {{step}, LeadingSpace::one_dropped};
}

std::string to_gguf_word_piece(std::string_view spelling, std::string_view prefix) {
  if (spelling.starts_with(prefix)) return std::string(spelling.substr(prefix.size()));
  return std::string(kSpaceMarker).append(spelling);
}

std::string from_gguf_word_piece(std::string_view spelling) {
  if (spelling.starts_with(kSpaceMarker) && spelling != kSpaceMarker) {
    return std::string(spelling.substr(kSpaceMarker.size()));
  }
  // Older files leave all names in brackets unmarked, such as [unused0].
  if (spelling.starts_with('[') && spelling.ends_with(']')) return std::string(spelling);
  return WordPiece().prefix.append(spelling);
}

}  // namespace caravan
