#pragma once

#include <algorithm>
#include <compare>
#include <functional>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/grammar/rules.h"

namespace caravan::grammar {

// Sets of plain values, each stored once and known by its number. Set 0 is the empty one.
template <class T>
class SetPool {
 public:
  SetPool() { intern({}); }

  uint32_t intern(std::vector<T> set) {
    std::ranges::sort(set);
    set.erase(std::unique(set.begin(), set.end()), set.end());
    const size_t hash = std::hash<std::string_view>()({reinterpret_cast<char*>(set.data()), set.size() * sizeof(T)});
    for (auto [found, end] = numbers_.equal_range(hash); found != end; ++found) {
      if (std::ranges::equal((*this)[found->second], set)) return found->second;
    }
    values_.insert(values_.end(), set.begin(), set.end());
    starts_.push_back(values_.size());
    return numbers_.emplace(hash, size() - 1)->second;
  }

  // Valid until the next `intern`.
  std::span<const T> operator[](uint32_t set) const {
    return std::span(values_).subspan(starts_[set], starts_[set + 1] - starts_[set]);
  }
  size_t size() const { return starts_.size() - 1; }
  size_t bytes() const { return values_.size() * sizeof(T) + size() * kBytesPerSet; }

 private:
  static constexpr size_t kBytesPerSet = 48;

  std::vector<T> values_;
  std::vector<uint32_t> starts_ = {0};
  std::unordered_multimap<size_t, uint32_t> numbers_;
};

// A deterministic automaton over bytes, built as it is used. A state is a set of places in the grammar, each with the
// calls that led there. Calls of one rule at one position share a context, so ambiguity does not multiply stacks.
class Automaton {
 public:
  using State = uint16_t;
  static constexpr State kDead = 0;

  // `rules` must outlive this.
  explicit Automaton(const Grammar::Rules& rules);

  State start();
  State next(State state, uint8_t byte) {
    const State known = table_[size_t{state} * 256 + byte];
    return known != kUnknown ? known : work_out(state, byte);
  }
  // Where a token leads that `is_in` says belongs to some token sets, and whose bytes lead to `by_bytes`.
  State after_token(State state, const std::function<bool(uint32_t)>& is_in, State by_bytes);
  // Like `state`, except that it drops one leading space. Only `next` may be given the result.
  State dropping_space(State state);

  bool is_complete(State state) const;
  // The numbers of the token sets that may come next.
  std::vector<uint32_t> token_sets(State state) const;

  // Renews the allowance of work. If much has built up, forgets every state but `kept`, which it renumbers, and
  // returns true.
  bool begin_step(std::span<State> kept);
  size_t bytes() const;

 private:
  static constexpr State kUnknown = 0xFFFF;

  struct Item {
    uint32_t node;
    uint32_t context;
    auto operator<=>(const Item&) const = default;
  };
  // A context is a set of these: the calls to go back to when a rule ends.
  struct Frame {
    uint32_t call;
    uint32_t count;    // of repetitions, with the running one
    uint32_t context;  // the caller's, which has a lower number
    auto operator<=>(const Frame&) const = default;
  };
  struct Closure;

  State work_out(State state, uint8_t byte);
  State close(std::vector<Item> items);
  void spread(Closure& closure, bool may_leave);
  void call(Closure& closure, Frame done);
  State intern(std::vector<Item> items);
  void spend(size_t work);

  const Grammar::Rules* rules_;
  SetPool<Item> states_;
  SetPool<Frame> contexts_;
  std::vector<State> table_;  // [state][byte]
  size_t kept_bytes_ = 0;     // when it last forgot
  size_t work_ = 0;
};

}  // namespace caravan::grammar
