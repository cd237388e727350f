#include "text/grammar/grammar.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>
#include <span>
#include <unordered_map>

#include "base/encoding.h"
#include "base/error.h"
#include "text/grammar/gbnf_parser.h"
#include "text/grammar/limits.h"

namespace caravan {
namespace grammar {
namespace {

using Kind = Node::Kind;

// Builds graphs from their ends: each function takes the node that follows, and returns the node to start at.
class Compiler {
 public:
  Compiler(const Syntax& syntax, Grammar::Rules& rules) : syntax_(syntax), rules_(rules) {}

  void compile() {
    rules_.nodes = {{Kind::dead}, {Kind::leave}, {Kind::accept}};
    rules_.token_sets = syntax_.tokens;
    rules_.rule_starts.resize(syntax_.rules.size());
    for (size_t rule = 0; rule < syntax_.rules.size(); ++rule) {
      const uint32_t start = build(syntax_.rules[rule].body, kLeaveNode);
      rules_.rule_starts[rule] = start;
    }
    rules_.start = add({Kind::call, kAcceptNode, 0, 1, 1});
  }

 private:
  using Branches = std::map<uint32_t, ByteSet>;  // the bytes that lead to each node

  uint32_t add(Node node) {
    if (rules_.nodes.size() == kMaxNodes) fail_as_too_large();
    rules_.nodes.push_back(node);
    return rules_.nodes.size() - 1;
  }

  uint32_t either(uint32_t one, uint32_t other) { return one == kDeadNode ? other : add({Kind::fork, one, other}); }

  uint32_t bytes(const ByteSet& set, uint32_t next) {
    const auto [found, is_new] = byte_sets_.emplace(set, rules_.byte_sets.size());
    if (is_new) rules_.byte_sets.push_back(set);
    return add({Kind::bytes, next, found->second});
  }

  uint32_t any_of(const Branches& branches) {
    uint32_t start = kDeadNode;
    for (const auto& [next, set] : branches) {
      if (next != kDeadNode) start = either(start, bytes(set, next));
    }
    return start;
  }

  // The last `left` bytes of those characters of `set` whose earlier bytes spell `first`. tails[n] reads any n
  // continuation bytes.
  uint32_t endings(const CharSet& set, uint32_t first, size_t left, std::vector<uint32_t>& tails) {
    const Range block = {first, first + (1U << (6 * left)) - 1};
    if (!set.touches(block)) return kDeadNode;
    if (set.covers(block)) {
      while (tails.size() <= left) tails.push_back(bytes(ByteSet(~uint64_t{0}) << 0x80, tails.back()));
      return tails[left];
    }
    Branches branches;
    for (uint32_t digit = 0; digit < 64; ++digit) {
      branches[endings(set, first + (digit << (6 * (left - 1))), left - 1, tails)].set(0x80 + digit);
    }
    return any_of(branches);
  }

  uint32_t characters(const CharSet& set, uint32_t next) {
    constexpr Range kLengths[] = {{0, 0x7F}, {0x80, 0x7FF}, {0x800, 0xFFFF}, {0x10000, CharSet::kLast}};
    constexpr uint32_t kLeads[] = {0, 0xC0, 0xE0, 0xF0};
    std::vector<uint32_t> tails = {next};
    Branches branches;
    ByteSet ascii;
    for (const Range range : set.ranges()) {
      for (uint32_t code = range.first; code <= std::min(range.last, kLengths[0].last); ++code) ascii.set(code);
    }
    if (ascii.any()) branches[next] = ascii;
    for (size_t left = 1; left < 4; ++left) {
      if (!set.touches(kLengths[left])) continue;
      const CharSet part = set & CharSet(kLengths[left].first, kLengths[left].last);
      const size_t shift = 6 * left;
      for (uint32_t lead = part.ranges().front().first >> shift; lead <= part.ranges().back().last >> shift; ++lead) {
        branches[endings(part, lead << shift, left, tails)].set(kLeads[left] + lead);
      }
    }
    return any_of(branches);
  }

  uint32_t repeat(const Expression& whole, uint32_t next) {
    const Expression& body = whole.parts.front();
    if (whole.least == 0 && whole.most == 1) return either(build(body, next), next);
    if (whole.least <= 1 && whole.most == kUnbounded) {
      const uint32_t loop = add({Kind::fork, next});
      const uint32_t start = build(body, loop);
      rules_.nodes[loop].operand = start;
      return whole.least == 0 ? loop : start;
    }
    // The matcher counts, so a large count takes no more room than a small one.
    rules_.rule_starts.push_back(build(body, kLeaveNode));
    return add({Kind::call, next, static_cast<uint32_t>(rules_.rule_starts.size() - 1), whole.least, whole.most});
  }

  uint32_t build(const Expression& expression, uint32_t next) {
    switch (expression.kind) {
      case Expression::Kind::characters: return characters(syntax_.characters[expression.index], next);
      case Expression::Kind::tokens: return add({Kind::token, next, expression.index});
      case Expression::Kind::rule: return add({Kind::call, next, expression.index, 1, 1});
      case Expression::Kind::repeat: return repeat(expression, next);
      case Expression::Kind::text: {
        const std::string& text = syntax_.texts[expression.index];
        for (size_t at = text.size(); at-- > 0;) next = bytes(ByteSet().set(static_cast<uint8_t>(text[at])), next);
        return next;
      }
      case Expression::Kind::sequence:
        for (size_t at = expression.parts.size(); at-- > 0;) next = build(expression.parts[at], next);
        return next;
      case Expression::Kind::choice: break;
    }
    uint32_t start = kDeadNode;
    for (const Expression& part : expression.parts) start = either(start, build(part, next));
    return start;
  }

  const Syntax& syntax_;
  Grammar::Rules& rules_;
  std::unordered_map<ByteSet, uint32_t> byte_sets_;
};

// Which nodes lead to the end of their rule: by any text, or without `may_read`, by the empty one.
std::vector<bool> finishing_nodes(const Grammar::Rules& rules, bool may_read) {
  std::vector<std::pair<uint32_t, uint32_t>> waits;  // a node, and one that waits for it
  std::vector<int> missing(rules.nodes.size(), 1);
  for (uint32_t id = kAcceptNode + 1; id < rules.nodes.size(); ++id) {
    const Node& node = rules.nodes[id];
    if (may_read || node.kind == Kind::fork || node.kind == Kind::call) waits.emplace_back(node.next, id);
    if (node.kind == Kind::fork) waits.emplace_back(node.operand, id);
    if (node.kind == Kind::call && node.least > 0) {
      waits.emplace_back(rules.rule_starts[node.operand], id);
      missing[id] = 2;
    }
  }
  std::ranges::sort(waits);
  std::vector<bool> finishes(rules.nodes.size());
  for (std::vector<uint32_t> ready = {kLeaveNode, kAcceptNode}; !ready.empty();) {
    const uint32_t id = ready.back();
    ready.pop_back();
    finishes[id] = true;
    auto wait = std::ranges::lower_bound(waits, std::pair(id, 0U));
    for (; wait != waits.end() && wait->first == id; ++wait) {
      if (--missing[wait->second] == 0) ready.push_back(wait->second);
    }
  }
  return finishes;
}

// For each rule, those that it can call before it reads anything.
std::vector<std::vector<uint32_t>> first_calls(const Grammar::Rules& rules) {
  std::vector<std::vector<uint32_t>> calls(rules.rule_starts.size());
  std::vector<bool> seen(rules.nodes.size());
  for (size_t rule = 0; rule < calls.size(); ++rule) {
    for (std::vector<uint32_t> open = {rules.rule_starts[rule]}; !open.empty();) {
      const uint32_t id = open.back();
      open.pop_back();
      if (seen[id]) continue;
      seen[id] = true;
      const Node& node = rules.nodes[id];
      if (node.kind == Kind::fork) open.insert(open.end(), {node.next, node.operand});
      if (node.kind == Kind::call) calls[rule].push_back(node.operand);
      if (node.kind == Kind::call && node.least == 0) open.push_back(node.next);
    }
  }
  return calls;
}

// Numbers the rules so that first calls go upwards, which left recursion alone prevents.
void order_rules(const Syntax& syntax, Grammar::Rules& rules) {
  constexpr uint32_t kUnseen = kUnbounded, kOpen = kUnbounded - 1;
  std::vector<std::vector<uint32_t>> calls = first_calls(rules);
  std::vector<uint32_t> numbers(calls.size(), kUnseen);
  std::vector<uint32_t> starts(calls.size());
  uint32_t unnumbered = calls.size();
  for (uint32_t first = 0; first < calls.size(); ++first) {
    if (numbers[first] != kUnseen) continue;
    for (std::vector<uint32_t> path = {first}; !path.empty();) {
      const uint32_t rule = path.back();
      if (calls[rule].empty()) {
        numbers[rule] = --unnumbered;
        starts[unnumbered] = rules.rule_starts[rule];
        path.pop_back();
        continue;
      }
      numbers[rule] = kOpen;
      const uint32_t callee = calls[rule].back();
      calls[rule].pop_back();
      if (numbers[callee] == kUnseen) path.push_back(callee);
      if (numbers[callee] != kOpen) continue;
      // Named rules come first, and every cycle has one.
      const NamedRule& named = syntax.rules[*std::min_element(std::ranges::find(path, callee), path.end())];
      fail("grammar, line {}: the rule {} is left-recursive; write a ::= a x | y as a ::= y x*", named.line,
           printable(named.name));
    }
  }
  rules.rule_starts = std::move(starts);
  for (Node& node : rules.nodes) {
    if (node.kind == Kind::call) node.operand = numbers[node.operand];
  }
}

}  // namespace
}  // namespace grammar

Grammar Grammar::from_gbnf(std::string_view source) {
  using grammar::Node;
  const grammar::Syntax syntax = grammar::parse_gbnf(source);
  auto rules = std::make_shared<Rules>();
  grammar::Compiler(syntax, *rules).compile();

  const std::vector<bool> may_be_empty = grammar::finishing_nodes(*rules, false);
  for (Node& node : rules->nodes) {
    if (node.kind == Node::Kind::call && may_be_empty[rules->rule_starts[node.operand]]) node.least = 0;
  }
  grammar::order_rules(syntax, *rules);

  // With dead ends gone, whatever a matcher has accepted can be completed.
  const std::vector<bool> finishes = grammar::finishing_nodes(*rules, true);
  if (!finishes[rules->start]) throw EmptyGrammar("the grammar matches no text: its rule root can never end");
  for (size_t id = 0; id < finishes.size(); ++id) {
    if (!finishes[id]) rules->nodes[id] = {};
  }
  rules->nodes.shrink_to_fit();
  return Grammar(std::move(rules));
}

size_t Grammar::bytes() const {
  return std::span(rules_->nodes).size_bytes() + std::span(rules_->rule_starts).size_bytes() +
         std::span(rules_->byte_sets).size_bytes() + std::span(rules_->token_sets).size_bytes();
}

}  // namespace caravan
