#include "text/grammar/token_index.h"

#include <algorithm>
#include <optional>

#include "text/unicode.h"

namespace caravan {
namespace grammar {
namespace {

using State = Automaton::State;
using States = std::vector<State>;

// The well-formed UTF-8 sequences beyond ASCII.
struct Form {
  Range first;
  Range second;
  int more;  // continuation bytes after those two
};
constexpr Range kContinuation = {0x80, 0xBF};
constexpr Form kForms[] = {{{0xC2, 0xDF}, kContinuation, 0}, {{0xE0, 0xE0}, {0xA0, 0xBF}, 1},
                           {{0xE1, 0xEC}, kContinuation, 1}, {{0xED, 0xED}, {0x80, 0x9F}, 1},
                           {{0xEE, 0xEF}, kContinuation, 1}, {{0xF0, 0xF0}, {0x90, 0xBF}, 2},
                           {{0xF1, 0xF3}, kContinuation, 2}, {{0xF4, 0xF4}, {0x80, 0x8F}, 2}};
// Past this many states at one length, walking the trie is quicker than reasoning about it.
constexpr size_t kMaxFrontier = 48;

void note(States& states, State state) {
  if (std::ranges::find(states, state) == states.end()) states.push_back(state);
}

States after_any(Automaton& automaton, const States& states, Range bytes) {
  States result;
  for (const State state : states) {
    for (uint32_t byte = bytes.first; byte <= bytes.last; ++byte) note(result, automaton.next(state, byte));
  }
  return result;
}

// Adds where each character of the slice leads. Gives up once those are a mix of dead and live, or too many.
bool follow_characters(Automaton& automaton, State state, const TokenSlice& slice, States& reached) {
  const auto add = [&](State next) {
    note(reached, next);
    return (next == Automaton::kDead) == (reached.front() == Automaton::kDead) && reached.size() <= kMaxFrontier;
  };
  for (int byte = 0; byte < 0x80; ++byte) {
    if (slice.ascii[byte] && !add(automaton.next(state, byte))) return false;
  }
  if (!slice.has_all_others) return true;
  for (const Form& form : kForms) {
    States states = after_any(automaton, after_any(automaton, {state}, form.first), form.second);
    for (int byte = 0; byte < form.more; ++byte) states = after_any(automaton, states, kContinuation);
    if (!std::ranges::all_of(states, add)) return false;
  }
  return true;
}

// The length up to which every run of the slice's characters can follow `state`, if no longer one can.
std::optional<size_t> free_length(Automaton& automaton, State state, const TokenSlice& slice) {
  States frontier = {state};
  for (size_t length = 0; length < TokenSlice::kLongest; ++length) {
    States reached;
    for (const State from : frontier) {
      if (!follow_characters(automaton, from, slice, reached)) return std::nullopt;
    }
    if (reached.front() == Automaton::kDead) return length;
    if (reached == frontier) break;
    frontier = std::move(reached);
  }
  return TokenSlice::kLongest;
}

// In characters; 0 if the piece does not belong to the slice.
size_t length_in(const TokenSlice& slice, std::string_view piece) {
  size_t length = 0;
  for (; !piece.empty(); ++length) {
    const auto byte = static_cast<uint8_t>(piece.front());
    const unicode::Character first = byte < 0x80 ? unicode::Character{byte} : unicode::first_character(piece);
    if (byte < 0x80 ? !slice.ascii[byte] : !slice.has_all_others || first.code == unicode::Character::kStray) return 0;
    piece.remove_prefix(first.size);
  }
  return length <= TokenSlice::kLongest ? length : 0;
}

}  // namespace

void TokenBits::add(Range range) {
  for (uint32_t token = range.first; token <= range.last;) {
    const uint32_t count = std::min(64 - token % 64, range.last - token + 1);
    words[token / 64] |= ~uint64_t{0} >> (64 - count) << (token % 64);
    token += count;
  }
}

void TokenBits::add(const TokenBits& other) {
  for (size_t word = 0; word < words.size(); ++word) words[word] |= other.words[word];
}

void TokenBits::remove(const TokenBits& other) {
  for (size_t word = 0; word < words.size(); ++word) words[word] &= ~other.words[word];
}

void TokenBits::invert_within(const TokenBits& all) {
  for (size_t word = 0; word < words.size(); ++word) words[word] = all.words[word] & ~words[word];
}

Trie::Trie(const Tokenizer& tokenizer, const std::vector<Token>& tokens) {
  std::vector<std::pair<std::string_view, Token>> pieces;
  pieces.reserve(tokens.size());
  for (const Token token : tokens) pieces.emplace_back(tokenizer.piece(token), token);
  std::ranges::sort(pieces);

  std::vector<uint32_t> path;
  const auto climb_to = [&](size_t depth) {
    for (; path.size() > depth; path.pop_back()) nodes_[path.back()].end = nodes_.size();
  };
  std::string_view previous;
  for (const auto& [piece, token] : pieces) {
    const size_t shared = std::ranges::mismatch(piece, previous).in1 - piece.begin();
    climb_to(std::min(shared, piece.size() - 1));  // a second token with the same bytes gets a node beside the first
    while (path.size() < piece.size()) {
      nodes_.push_back({0, -1, static_cast<uint32_t>(path.size()), static_cast<uint8_t>(piece[path.size()])});
      path.push_back(nodes_.size() - 1);
    }
    nodes_.back().token = token;
    longest_ = std::max(longest_, piece.size());
    previous = piece;
  }
  climb_to(0);
  nodes_.shrink_to_fit();
}

void Trie::collect(Automaton& automaton, State state, TokenBits& allowed) const {
  States states(longest_ + 1, state);  // by depth
  for (size_t at = 0; at < nodes_.size();) {
    const Branch node = nodes_[at];
    const State next = automaton.next(states[node.depth], node.byte);
    if (next == Automaton::kDead) {
      at = node.end;
      continue;
    }
    states[node.depth + 1] = next;
    // Without a branch, which the processor would guess wrong half the time.
    const auto token = static_cast<uint32_t>(std::max(node.token, 0));
    allowed.words[token / 64] |= uint64_t{node.token >= 0} << (token % 64);
    ++at;
  }
}

}  // namespace grammar

TokenIndex::TokenIndex(Tokenizer tokenizer) : tokenizer_(std::move(tokenizer)), text_tokens_(tokenizer_.size()) {
  auto& [words, strings] = slices_;
  for (int byte = ' '; byte < 0x7F; ++byte) {
    words.ascii[byte] = byte == ' ' || ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z');
    strings.ascii[byte] = byte != '"' && byte != '\\';
  }
  strings.has_all_others = true;
  for (grammar::TokenSlice& slice : slices_) slice.up_to_length.fill(text_tokens_);

  std::array<std::vector<Token>, std::tuple_size_v<decltype(slices_)> + 1> members;
  const std::vector<Token>& ends = tokenizer_.special().end;
  for (Token token = 0; token < tokenizer_.size(); ++token) {
    const std::string_view piece = tokenizer_.piece(token);
    if (piece.empty() || tokenizer_.is_control(token) || std::ranges::find(ends, token) != ends.end()) continue;
    text_tokens_.add(token);
    size_t slice = 0;
    for (; slice < slices_.size(); ++slice) {
      if (const size_t length = grammar::length_in(slices_[slice], piece); length > 0) {
        slices_[slice].up_to_length[length].add(token);
        break;
      }
    }
    members[slice].push_back(token);
  }
  for (size_t slice = 0; slice < slices_.size(); ++slice) {
    auto& by_length = slices_[slice].up_to_length;
    for (size_t length = 1; length < by_length.size(); ++length) by_length[length].add(by_length[length - 1]);
    slices_[slice].trie = grammar::Trie(tokenizer_, members[slice]);
  }
  others_ = grammar::Trie(tokenizer_, members.back());
}

grammar::TokenBits TokenIndex::allowed(grammar::Automaton& automaton, grammar::Automaton::State state) const {
  grammar::TokenBits result(tokenizer_.size());
  for (const grammar::TokenSlice& slice : slices_) {
    if (const std::optional<size_t> length = grammar::free_length(automaton, state, slice)) {
      result.add(slice.up_to_length[*length]);
    } else {
      slice.trie.collect(automaton, state, result);
    }
  }
  others_.collect(automaton, state, result);
  return result;
}

size_t TokenIndex::bytes() const {
  const size_t bits = text_tokens_.words.size() * sizeof(uint64_t);
  size_t total = bits + others_.bytes();
  for (const grammar::TokenSlice& slice : slices_) total += slice.trie.bytes() + slice.up_to_length.size() * bits;
  return total;
}

}  // namespace caravan
