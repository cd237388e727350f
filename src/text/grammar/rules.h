#pragma once

#include <bitset>
#include <cstdint>
#include <string>
#include <vector>

#include "text/grammar/char_set.h"
#include "text/grammar/grammar.h"

namespace caravan {
namespace grammar {

using ByteSet = std::bitset<256>;

struct TokenSet {
  std::vector<Range> ids;
  std::string text;  // if not empty, of the one token that is meant
  bool negated = false;
};

struct Node {
  enum class Kind : uint8_t {
    dead,    // leads to no complete text
    leave,   // returns from a rule
    accept,  // the text is complete
    fork,    // goes on at both `next` and `operand`
    bytes,   // reads a byte of byte_sets[operand]
    token,   // reads a token of token_sets[operand]
    call,    // runs the rule `operand` from `least` to `most` times
  };

  Kind kind = Kind::dead;
  uint32_t next = 0;
  uint32_t operand = 0;
  uint32_t least = 0;  // 0 if the rule can match nothing, so that empty matches need never return
  uint32_t most = 0;
};

// The nodes that every grammar starts with.
inline constexpr uint32_t kDeadNode = 0, kLeaveNode = 1, kAcceptNode = 2;

}  // namespace grammar

// Each rule is a graph over bytes. A rule that can call another before reading anything has the lower number.
struct Grammar::Rules {
  std::vector<grammar::Node> nodes;
  std::vector<uint32_t> rule_starts;
  std::vector<grammar::ByteSet> byte_sets;
  std::vector<grammar::TokenSet> token_sets;
  uint32_t start = 0;
};

}  // namespace caravan
