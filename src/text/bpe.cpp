#include "text/bpe.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <tuple>
#include <utility>

#include "base/encoding.h"
#include "base/error.h"
#include "text/spelling.h"
#include "text/unicode.h"

namespace caravan {
namespace {

// Merging takes about 45 bytes for each character, and to SentencePiece a whole text is one word.
constexpr size_t kWindowBytes = size_t{16} << 10;
// The characters at a window's end whose tokens wait for the next window.
constexpr uint32_t kMargin = 1024;

}  // namespace

Bpe::Bpe(Vocabulary vocabulary, BpeOptions options)
    : vocabulary_(std::move(vocabulary)),
      options_(options),
      ranks_(vocabulary_.size(), kNone),
      withheld_(vocabulary_.size()) {}

void Bpe::add_merge(std::string_view left, std::string_view right) {
  const std::optional<Token> id = vocabulary_.find(joined_.assign(left).append(right));
  if (!id)
    fail("the merge of '{}' and '{}' makes a token that is not in the vocabulary", printable(left), printable(right));
  // A repeated merge replaces the earlier one, so that no token has more merges than bytes.
  uint32_t* link = &ranks_[*id];
  while (*link != kNone && merges_[*link].left_size != left.size()) link = &merges_[*link].next;
  if (*link != kNone) *link = merges_[*link].next;
  merges_.push_back({static_cast<uint32_t>(left.size()), ranks_[*id]});
  ranks_[*id] = static_cast<uint32_t>(merges_.size() - 1);
}

void Bpe::add_merge(std::string_view pair) {
  const size_t space = pair.find(' ', 1);
  if (space == std::string_view::npos)
    fail("the merge '{}' is not two tokens with a space between them", printable(pair));
  add_merge(pair.substr(0, space), pair.substr(space + 1));
}

void Bpe::rank_by_score(std::span<const double> scores) {
  if (scores.size() != ranks_.size()) fail("there are {} scores for {} tokens", scores.size(), ranks_.size());
  if (std::any_of(scores.begin(), scores.end(), [](double score) { return std::isnan(score); })) {
    fail("a token's score is not a number");
  }
  // Equal scores share a rank, so that the leftmost pair goes first.
  std::vector<double> sorted(scores.begin(), scores.end());
  std::sort(sorted.begin(), sorted.end(), std::greater<>());
  for (size_t id = 0; id < scores.size(); ++id) {
    ranks_[id] = std::lower_bound(sorted.begin(), sorted.end(), scores[id], std::greater<>()) - sorted.begin();
  }
}

void Bpe::withhold(Token id) {
  if (id < vocabulary_.size()) withheld_[id] = true;
}

uint32_t Bpe::rank(Token id, uint32_t left_size) const {
  if (withheld_[id]) return kNone;
  uint32_t found = ranks_[id];
  if (merges_.empty()) return found;
  while (found != kNone && merges_[found].left_size != left_size) found = merges_[found].next;
  return found;
}

void Bpe::seed(std::string_view& word, size_t bytes, bool& after_unknown, std::vector<Token>& seeds) const {
  const auto add = [&](Token id) { seeds.push_back(id); };
  const auto add_bytes = [&](std::string_view character) {
    std::array<Token, 4> ids{};
    for (size_t i = 0; i < character.size(); ++i) {
      const std::optional<Token> id = vocabulary_.find(fallback_spelling(character[i]));
      if (!id) return false;
      ids[i] = *id;
    }
    std::for_each_n(ids.begin(), character.size(), add);
    return true;
  };

  for (const size_t rest = word.size() - std::min(bytes, word.size()); word.size() > rest;) {
    const std::string_view character = word.substr(0, unicode::first_character(word).size);
    word.remove_prefix(character.size());
    const std::optional<Token> id = vocabulary_.find(character);
    if (id) add(*id);
    const bool known = id || (options_.byte_fallback && add_bytes(character));
    if (!known && options_.unknown && !(options_.fuse_unknown && after_unknown)) add(*options_.unknown);
    after_unknown = !known;
  }
}

bool Bpe::later(const Scratch::Candidate& a, const Scratch::Candidate& b) {
  return a.rank != b.rank ? a.rank > b.rank : a.left > b.left;
}

void Bpe::propose(uint32_t left, Scratch& scratch) const {
  const Scratch::Symbol& symbol = scratch.symbols[left];
  if (symbol.next == scratch.symbols.size()) return;
  const uint32_t size = symbol.size + scratch.symbols[symbol.next].size;
  const std::optional<Token> id = vocabulary_.find(std::string_view(scratch.spelled).substr(symbol.begin, size));
  const uint32_t found = id ? rank(*id, symbol.size) : kNone;
  if (!id || found == kNone) return;
  scratch.queue.push_back({found, left, size, *id});
  std::push_heap(scratch.queue.begin(), scratch.queue.end(), later);
}

void Bpe::encode(std::string_view word, Scratch& scratch, std::vector<Token>& out) const {
  if (options_.ignore_merges) {
    if (const std::optional<Token> id = vocabulary_.find(word); id && !withheld_[*id]) {
      out.push_back(*id);
      return;
    }
  }
  merge(word, scratch, out);
}

void Bpe::merge_seeds(Scratch& scratch) const {
  auto& symbols = scratch.symbols;
  symbols.clear();
  scratch.spelled.clear();
  for (const Token id : scratch.seeds) {
    const auto index = static_cast<uint32_t>(symbols.size());
    symbols.push_back({static_cast<uint32_t>(scratch.spelled.size()), static_cast<uint32_t>(vocabulary_[id].size()),
                       index - 1, index + 1, id});
    scratch.spelled += vocabulary_[id];
  }
  const auto count = static_cast<uint32_t>(symbols.size());
  for (uint32_t left = 0; left < count; ++left) propose(left, scratch);

  while (!scratch.queue.empty()) {
    std::pop_heap(scratch.queue.begin(), scratch.queue.end(), later);
    const Scratch::Candidate best = scratch.queue.back();
    scratch.queue.pop_back();
    Scratch::Symbol& left = symbols[best.left];
    if (left.size == 0 || left.next == count || left.size + symbols[left.next].size != best.size) continue;

    Scratch::Symbol& right = symbols[left.next];
    left = {left.begin, best.size, left.previous, right.next, best.id};
    right.size = 0;
    if (left.next < count) symbols[left.next].previous = best.left;
    if (best.left > 0) propose(left.previous, scratch);
    propose(best.left, scratch);
  }
}

// Whether a merge crosses between two neighbouring tokens depends on those two alone. So if each window starts with a
// token that the one before also made there, every pair of neighbours stands, and the result is the whole word's.
bool Bpe::merge_in_windows(std::string_view word, size_t window_bytes, Scratch& scratch,
                           std::vector<Token>& out) const {
  const auto& symbols = scratch.symbols;
  scratch.seeds.clear();
  bool after_unknown = false;
  uint32_t shared_seeds = 0;  // in that token
  while (!word.empty()) {
    seed(word, window_bytes, after_unknown, scratch.seeds);
    merge_seeds(scratch);
    if (shared_seeds != 0 && symbols[0].next != shared_seeds) return false;
    uint32_t at = 0;
    while (at < symbols.size() && (word.empty() || symbols[at].next + kMargin < symbols.size())) {
      out.push_back(symbols[at].id);
      at = symbols[at].next;
    }
    if (at > 0 && !word.empty()) shared_seeds = symbols[at].next - at;
    scratch.seeds.erase(scratch.seeds.begin(), scratch.seeds.begin() + at);
  }
  return true;
}

void Bpe::merge(std::string_view word, Scratch& scratch, std::vector<Token>& out) const {
  const size_t known = out.size();
  if (merge_in_windows(word, kWindowBytes, scratch, out)) return;
  out.resize(known);
  merge_in_windows(word, word.size(), scratch, out);
}

std::vector<std::string> Bpe::merge_list() const {
  struct Ranked {
    uint32_t rank;
    Token left;  // orders the ways to make one token, as transformers' converter does
    Token id;
  };
  std::vector<Ranked> ranked;
  for (Token id = 0; id < vocabulary_.size(); ++id) {
    const std::string_view spelling = vocabulary_[id];
    for (uint32_t size = 1; size < spelling.size(); ++size) {
      const uint32_t found = rank(id, size);
      const std::optional<Token> left = found == kNone ? std::nullopt : vocabulary_.find(spelling.substr(0, size));
      if (left && vocabulary_.find(spelling.substr(size))) ranked.push_back({found, *left, id});
    }
  }
  std::sort(ranked.begin(), ranked.end(), [](const Ranked& a, const Ranked& b) {
    return std::tie(a.rank, a.left, a.id) < std::tie(b.rank, b.left, b.id);
  });
  std::vector<std::string> lines;
  lines.reserve(ranked.size());
  for (const Ranked& entry : ranked) {
    lines.emplace_back(vocabulary_[entry.id]).insert(vocabulary_[entry.left].size(), " ");
  }
  return lines;
}

std::vector<double> Bpe::scores() const {
  std::vector<double> result;
  result.reserve(ranks_.size());
  for (uint32_t first : ranks_) {
    while (first != kNone && !merges_.empty() && merges_[first].next != kNone) first = merges_[first].next;
    result.push_back(first == kNone ? kLowestScore : -static_cast<double>(first));
  }
  return result;
}

std::optional<Token> Bpe::unreachable_token() const {
  Scratch scratch;
  std::vector<Token> ids;
  for (Token id = 0; id < vocabulary_.size(); ++id) {
    if (withheld_[id] || vocabulary_[id].empty()) continue;
    ids.clear();
    merge(vocabulary_[id], scratch, ids);
    if (ids.size() != 1) return id;
  }
  return std::nullopt;
}

}  // namespace caravan
