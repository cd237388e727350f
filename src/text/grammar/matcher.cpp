#include "text/grammar/matcher.h"

#include <algorithm>
#include <bit>
#include <list>
#include <unordered_map>
#include <utility>

#include "base/encoding.h"
#include "base/error.h"
#include "text/grammar/token_index.h"

namespace caravan {
namespace {

using grammar::Automaton;
using grammar::Range;
using grammar::TokenBits;
using grammar::TokenSet;

constexpr size_t kCachedMasks = 16;

// With ids in place of texts.
std::vector<TokenSet> resolve(std::vector<TokenSet> sets, const Tokenizer& tokenizer) {
  std::unordered_map<std::string_view, std::vector<Range>> by_text;
  for (const TokenSet& set : sets) {
    if (!set.text.empty()) by_text[set.text];
  }
  for (uint32_t token = 0; !by_text.empty() && std::cmp_less(token, tokenizer.size()); ++token) {
    const std::string_view piece = tokenizer.piece(token);
    const auto found = piece.starts_with('<') ? by_text.find(piece) : by_text.end();
    if (found != by_text.end()) found->second.push_back({token, token});
  }
  for (TokenSet& set : sets) {
    if (!set.text.empty()) set.ids = by_text[set.text];
    if (set.ids.empty()) {
      fail("the grammar names the token {0}, which this model lacks; for text, write \"{0}\"", printable(set.text));
    }
    for (const Range range : set.ids) {
      if (std::cmp_less(range.last, tokenizer.size())) continue;
      fail("the grammar names token {}, but this model's ids end at {}", range.last, tokenizer.size() - 1);
    }
  }
  return sets;
}

void forbid_others(const TokenBits& allowed, std::span<float> logits, float forbidden) {
  const size_t whole_words = std::min(allowed.words.size(), logits.size() / 64);
  for (size_t word = 0; word < whole_words; ++word) {
    float* block = &logits[word * 64];
    if (allowed.words[word] == 0) {
      for (size_t at = 0; at < 64; ++at) block[at] = forbidden;
    } else {
      for (uint64_t bits = ~allowed.words[word]; bits != 0; bits &= bits - 1) block[std::countr_zero(bits)] = forbidden;
    }
  }
  for (size_t token = whole_words * 64; token < logits.size(); ++token) {
    if (token / 64 >= allowed.words.size() || !allowed.has(static_cast<Token>(token))) logits[token] = forbidden;
  }
}

}  // namespace

struct Matcher::State {
  State(Grammar source, std::shared_ptr<const TokenIndex> tokens, TextPlace place)
      : grammar(std::move(source)),
        index(std::move(tokens)),
        tokenizer(index->tokenizer()),
        token_sets(resolve(grammar.rules().token_sets, tokenizer)),
        named(tokenizer.size()),
        automaton(grammar.rules()),
        current(automaton.start()),
        drops_space(place == TextPlace::start && tokenizer.strips_leading_space()) {
    for (const TokenSet& set : token_sets) {
      for (const Range range : set.ids) named.add(range);
    }
  }

  // `other` stays valid too.
  void begin_step(Automaton::State& other) {
    std::array kept = {current, other};
    if (automaton.begin_step(kept)) masks.clear();
    current = kept[0];
    other = kept[1];
  }

  // Where the next token's bytes start from.
  Automaton::State begin_token() {
    begin_step(current);
    return drops_space ? automaton.dropping_space(current) : current;
  }

  TokenBits work_out_mask(Automaton::State origin) {
    TokenBits allowed = index->allowed(automaton, origin);
    allowed.remove(named);
    for (const uint32_t number : automaton.token_sets(current)) {
      TokenBits listed(tokenizer.size());
      for (const Range range : token_sets[number].ids) listed.add(range);
      if (token_sets[number].negated) listed.invert_within(index->text_tokens());
      allowed.add(listed);
    }
    for (const Token end : tokenizer.special().end) {
      if (automaton.is_complete(current) && end >= 0 && end < tokenizer.size()) allowed.add(end);
    }
    if (std::ranges::all_of(allowed.words, [](uint64_t word) { return word == 0; })) {
      fail("this model has no token that the grammar allows next");
    }
    return allowed;
  }

  const TokenBits& next_tokens() {
    const Automaton::State origin = begin_token();
    const auto known = std::ranges::find(masks, origin, &decltype(masks)::value_type::first);
    if (known != masks.end()) {
      masks.splice(masks.begin(), masks, known);
    } else {
      masks.emplace_front(origin, work_out_mask(origin));
      if (masks.size() > kCachedMasks) masks.pop_back();
    }
    return masks.front().second;
  }

  bool is_in(const TokenSet& set, Token token) const {
    const auto id = static_cast<uint32_t>(token);
    const bool listed =
        std::ranges::any_of(set.ids, [&](Range range) { return range.first <= id && id <= range.last; });
    return set.negated ? !listed && index->text_tokens().has(token) : listed;
  }

  bool move_to(Automaton::State next, bool has_text) {
    if (next == Automaton::kDead) return false;
    current = next;
    drops_space = drops_space && !has_text;
    return true;
  }

  Grammar grammar;
  std::shared_ptr<const TokenIndex> index;
  const Tokenizer& tokenizer;
  std::vector<TokenSet> token_sets;
  TokenBits named;  // by the grammar, and so never matched by their bytes
  Automaton automaton;
  Automaton::State current;
  bool drops_space;
  std::list<std::pair<Automaton::State, TokenBits>> masks;  // the last used comes first
};

std::shared_ptr<const TokenIndex> index_tokens(const Tokenizer& tokenizer) {
  return std::make_shared<const TokenIndex>(tokenizer);
}

size_t index_bytes(const TokenIndex& tokens) { return tokens.bytes(); }

Matcher::Matcher(Grammar grammar, std::shared_ptr<const TokenIndex> tokens, TextPlace place)
    : state_(std::make_unique<State>(std::move(grammar), std::move(tokens), place)) {}

Matcher::Matcher(Matcher&& other) noexcept = default;
Matcher::~Matcher() = default;

void Matcher::mask(std::span<float> logits, float forbidden) {
  forbid_others(state_->next_tokens(), logits, forbidden);
}

bool Matcher::accept(Token token) {
  State& state = *state_;
  if (token < 0 || token >= state.tokenizer.size()) return false;
  const bool is_text = state.index->text_tokens().has(token);
  Automaton::State by_bytes = state.begin_token();
  if (!is_text || state.named.has(token)) by_bytes = Automaton::kDead;
  for (const char byte : state.tokenizer.piece(token)) by_bytes = state.automaton.next(by_bytes, byte);
  const auto is_in = [&](uint32_t set) { return state.is_in(state.token_sets[set], token); };
  if (state.move_to(state.automaton.after_token(state.current, is_in, by_bytes), is_text)) return true;
  const std::vector<Token>& ends = state.tokenizer.special().end;
  return is_complete() && std::ranges::find(ends, token) != ends.end();
}

bool Matcher::accept(std::string_view bytes) {
  Automaton::State next = state_->current;
  for (const char byte : bytes) {
    state_->begin_step(next);
    next = state_->automaton.next(next, byte);
  }
  return state_->move_to(next, !bytes.empty());
}

bool Matcher::is_complete() const { return state_->automaton.is_complete(state_->current); }

size_t Matcher::bytes() const {
  const size_t mask_bytes = std::span(state_->named.words).size_bytes();
  return state_->grammar.bytes() + state_->automaton.bytes() + (1 + state_->masks.size()) * mask_bytes;
}

}  // namespace caravan
