#include "text/added_tokens.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <utility>

#include "text/tokenizer_limits.h"
#include "text/unicode.h"

namespace caravan {
namespace {

// Gemma's vocabularies hold these as added tokens for the sake of ordinary text.
bool is_html_tag(std::string_view tag) {
  constexpr std::string_view kNames =
      " a b blockquote body caption code div em footer h1 h2 h3 h4 h5 h6 html i iframe img li span strong sub sup"
      " table tbody td tfoot th thead tr u ul ";
  std::string name(tag.substr(1, tag.size() - 2));
  if (name.starts_with('/')) name.erase(0, 1);
  return kNames.find(fmt::format(" {} ", name)) != std::string_view::npos;
}

bool stands_alone(std::string_view text, ByteRange range) {
  return (range.begin == 0 || !unicode::is_word(unicode::last_character(text.substr(0, range.begin)).code)) &&
         (range.end == text.size() || !unicode::is_word(unicode::first_character(text.substr(range.end)).code));
}

}  // namespace

bool is_structure(const AddedToken& token) {
  if (token.special) return true;
  const std::string_view text = token.content;
  if (text.size() < 3) return false;
  return (text.front() == '[' && text.back() == ']') ||
         (text.front() == '<' && text.back() == '>' && !is_html_tag(text));
}

bool is_well_known_end(std::string_view content) {
  constexpr std::string_view kEnds[] = {"<|eot_id|>",      "<|eom_id|>",
                                        "<|eot|>",         "<|im_end|>",
                                        "<|end|>",         "<|END_OF_TURN_TOKEN|>",
                                        "<EOT>",           "\u2581<EOT>",
                                        "<end_of_turn>",   "<eos>",
                                        "<turn|>",         "<|return|>",
                                        "<|call|>",        "<|endoftext|>",
                                        "<|end_of_text|>", "<\uFF5Cend\u2581of\u2581sentence\uFF5C>"};
  return std::find(std::begin(kEnds), std::end(kEnds), content) != std::end(kEnds);
}

AddedTokenMatcher::AddedTokenMatcher(const std::vector<AddedToken>& tokens, bool normalized,
                                     const std::vector<Normalizer>& normalizers) {
  for (const AddedToken& token : tokens) {
    if (token.normalized != normalized) continue;
    check_token_size(token.content);
    Passage pattern{token.content, std::vector<bool>(token.content.size(), true)};
    if (normalized && !token.verbatim) normalize(normalizers, pattern);
    if (pattern.text.empty()) continue;
    std::optional<size_t> guarded_from;
    if (is_structure(token)) {
      const auto& own_bytes = pattern.supplied;
      guarded_from = std::find(own_bytes.begin(), own_bytes.end(), true) - own_bytes.begin();
    }
    first_bytes_.set(static_cast<uint8_t>(pattern.text.front()));
    entries_.push_back({std::move(pattern.text), token, guarded_from});
  }
  std::stable_sort(entries_.begin(), entries_.end(),
                   [](const Entry& a, const Entry& b) { return a.pattern < b.pattern; });
}

const AddedTokenMatcher::Entry* AddedTokenMatcher::longest_at(const Passage& passage, size_t begin) const {
  const Entry* longest = nullptr;
  auto first = entries_.begin();
  auto last = entries_.end();
  // [first, last) are the entries that start with the `size` bytes read so far and are longer than that.
  for (size_t size = 0; first != last && begin + size < passage.text.size();) {
    const auto byte = static_cast<uint8_t>(passage.text[begin + size]);
    const auto byte_of = [size](const Entry& entry) { return static_cast<uint8_t>(entry.pattern[size]); };
    first = std::partition_point(first, last, [&](const Entry& entry) { return byte_of(entry) < byte; });
    last = std::partition_point(first, last, [&](const Entry& entry) { return byte_of(entry) == byte; });
    ++size;
    for (; first != last && first->pattern.size() == size; ++first) {
      const std::optional<size_t> guarded_from = first->guarded_from;
      if (!guarded_from || !passage.any_supplied({begin + *guarded_from, begin + size})) longest = &*first;
    }
  }
  return longest;
}

void AddedTokenMatcher::split(const Passage& passage, const std::function<void(Token)>& token,
                              const std::function<void(ByteRange)>& between) const {
  const std::string_view text = passage.text;
  size_t reported = 0;
  size_t space_end = 0;  // of the last run of white space that was swallowed, so that no run is scanned twice
  for (size_t at = 0; at < text.size();) {
    const Entry* entry = first_bytes_[static_cast<uint8_t>(text[at])] ? longest_at(passage, at) : nullptr;
    if (entry == nullptr) {
      ++at;
      continue;
    }
    ByteRange match{at, at + entry->pattern.size()};
    at = match.end;
    if (entry->token.single_word && !stands_alone(text, match)) continue;
    if (entry->token.lstrip && match.begin > reported) {
      match.begin -= unicode::trailing_space(text.substr(reported, match.begin - reported));
    }
    if (entry->token.rstrip) {
      if (match.end > space_end) space_end = match.end + unicode::leading_space(text.substr(match.end));
      match.end = space_end;
    }
    if (match.begin > reported) between({reported, match.begin});
    token(entry->token.id);
    reported = match.end;
  }
  if (reported < text.size()) between({reported, text.size()});
}

}  // namespace caravan
