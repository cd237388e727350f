#include "text/grammar/automaton.h"

#include <bit>
#include <map>
#include <memory_resource>
#include <unordered_set>

#include "base/error.h"
#include "text/grammar/limits.h"

namespace caravan::grammar {
namespace {

using Kind = Node::Kind;

// Hashing or sorting an item takes about this many looks at one.
constexpr size_t kStoreWork = 12;
static_assert(kMaxMatcherBytes / (256 * sizeof(Automaton::State)) < 0xFFFF, "states must fit their type");

[[noreturn]] void fail_as_too_ambiguous() {
  fail(
      "following the grammar takes more than {} MiB of memory, or {} MiB for the rules that are open; make it less "
      "ambiguous or less deeply nested",
      kMaxMatcherBytes >> 20, kTidyBytes >> 20);
}

}  // namespace

// What can be reached without reading.
struct Automaton::Closure {
  std::vector<Item> open;
  std::vector<Item> readers;
  std::map<uint32_t, std::vector<Frame>> callers;  // of each rule that is yet to be entered
  std::pmr::monotonic_buffer_resource memory;
  std::pmr::unordered_set<uint64_t> seen{32, &memory};
};

Automaton::Automaton(const Grammar::Rules& rules) : rules_(&rules), table_(256, kDead) {}

Automaton::State Automaton::start() { return close({{rules_->start, 0}}); }

Automaton::State Automaton::work_out(State state, uint8_t byte) {
  spend(states_[state].size());
  std::vector<Item> moved;
  ByteSet alike = ~ByteSet();  // the bytes that no item tells apart from this one
  for (const Item item : states_[state]) {
    const Node& node = rules_->nodes[item.node];
    if (node.kind != Kind::bytes) continue;
    const ByteSet& set = rules_->byte_sets[node.operand];
    alike &= set[byte] ? set : ~set;
    if (set[byte]) moved.push_back({node.next, item.context});
  }
  const State result = moved.empty() ? kDead : close(std::move(moved));
  State* row = &table_[size_t{state} * 256];
  for (size_t first = 0; first < 256; first += 64, alike >>= 64) {
    for (uint64_t word = (alike & ByteSet(~uint64_t{0})).to_ullong(); word != 0; word &= word - 1) {
      row[first + std::countr_zero(word)] = result;
    }
  }
  return result;
}

Automaton::State Automaton::after_token(State state, const std::function<bool(uint32_t)>& is_in, State by_bytes) {
  std::vector<Item> moved;
  for (const Item item : states_[state]) {
    const Node& node = rules_->nodes[item.node];
    if (node.kind == Kind::token && is_in(node.operand)) moved.push_back({node.next, item.context});
  }
  if (moved.empty()) return by_bytes;
  moved.insert(moved.end(), states_[by_bytes].begin(), states_[by_bytes].end());
  return close(std::move(moved));
}

Automaton::State Automaton::dropping_space(State state) {
  // No real state has an item on the dead node.
  const State result = intern({{kDeadNode, state}});
  for (int byte = 0; byte < 256; ++byte) {
    const State target = byte == ' ' ? state : next(state, byte);
    table_[size_t{result} * 256 + byte] = target;
  }
  return result;
}

bool Automaton::is_complete(State state) const { return state != kDead && states_[state][0].node == kAcceptNode; }

std::vector<uint32_t> Automaton::token_sets(State state) const {
  std::vector<uint32_t> sets;
  for (const Item item : states_[state]) {
    const Node& node = rules_->nodes[item.node];
    if (node.kind == Kind::token && (sets.empty() || sets.back() != node.operand)) sets.push_back(node.operand);
  }
  return sets;
}

Automaton::State Automaton::close(std::vector<Item> items) {
  Closure closure = {.open = std::move(items)};
  spread(closure, true);
  // In the order of their numbers, each rule is entered after all that call it here.
  while (!closure.callers.empty()) {
    auto entered = closure.callers.extract(closure.callers.begin());
    closure.open.push_back({rules_->rule_starts[entered.key()], contexts_.intern(std::move(entered.mapped()))});
    spread(closure, false);  // callers have already stepped over a rule that can be empty
  }
  return intern(std::move(closure.readers));
}

void Automaton::spread(Closure& closure, bool may_leave) {
  while (!closure.open.empty()) {
    const Item item = closure.open.back();
    closure.open.pop_back();
    spend(kStoreWork);
    if (!closure.seen.insert(uint64_t{item.node} << 32 | item.context).second) continue;
    const Node& node = rules_->nodes[item.node];
    switch (node.kind) {
      case Kind::dead: break;
      case Kind::fork:
        closure.open.insert(closure.open.end(), {{node.next, item.context}, {node.operand, item.context}});
        break;
      case Kind::call: call(closure, {item.node, 0, item.context}); break;
      case Kind::leave:
        if (!may_leave) break;
        for (const Frame frame : contexts_[item.context]) call(closure, frame);
        break;
      default: closure.readers.push_back(item);
    }
  }
}

// Goes on from a call whose rule has run `done.count` times.
void Automaton::call(Closure& closure, Frame done) {
  spend(kStoreWork);
  const Node& node = rules_->nodes[done.call];
  if (done.count >= node.least) closure.open.push_back({node.next, done.context});
  if (done.count == node.most) return;
  std::vector<Frame>& callers = closure.callers[node.operand];
  if (node.most == 1 && node.next == kLeaveNode) {
    // A call that ends its rule returns straight to that rule's callers, so right recursion meets no new states.
    const std::span<const Frame> outer = contexts_[done.context];
    spend(kStoreWork * outer.size());
    callers.insert(callers.end(), outer.begin(), outer.end());
  } else {
    const bool counts = node.most != kUnbounded || done.count < node.least;
    callers.push_back({done.call, done.count + counts, done.context});
  }
}

Automaton::State Automaton::intern(std::vector<Item> items) {
  if (bytes() > kMaxMatcherBytes) fail_as_too_ambiguous();
  const uint32_t state = states_.intern(std::move(items));
  table_.resize(states_.size() * 256, kUnknown);
  return state;
}

void Automaton::spend(size_t work) {
  work_ += work;
  if (work_ > kMaxStepWork) {
    fail("following the grammar takes more than {} steps for one token; make it less ambiguous", kMaxStepWork);
  }
}

size_t Automaton::bytes() const { return table_.size() * sizeof(State) + states_.bytes() + contexts_.bytes(); }

bool Automaton::begin_step(std::span<State> kept) {
  work_ = 0;
  if (bytes() < kept_bytes_ + kTidyBytes) return false;
  std::vector<bool> is_used(contexts_.size());
  for (const State state : kept) {
    for (const Item item : states_[state]) is_used[item.context] = true;
  }
  for (size_t context = is_used.size(); context-- > 0;) {
    if (!is_used[context]) continue;
    for (const Frame frame : contexts_[context]) is_used[frame.context] = true;
  }

  Automaton fresh(*rules_);
  std::vector<uint32_t> numbers(is_used.size());
  const auto renumbered = [&]<class T>(std::span<const T> set) {
    std::vector<T> result(set.begin(), set.end());
    for (T& value : result) value.context = numbers[value.context];
    return result;
  };
  for (size_t context = 0; context < is_used.size(); ++context) {
    if (is_used[context]) numbers[context] = fresh.contexts_.intern(renumbered(contexts_[context]));
  }
  std::vector<State> moved;
  for (const State state : kept) moved.push_back(fresh.intern(renumbered(states_[state])));
  fresh.kept_bytes_ = fresh.bytes();
  if (fresh.kept_bytes_ > kTidyBytes) fail_as_too_ambiguous();
  std::ranges::copy(moved, kept.begin());
  *this = std::move(fresh);
  return true;
}

}  // namespace caravan::grammar
