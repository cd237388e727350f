#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/grammar/rules.h"

namespace caravan::grammar {

struct Expression {
  enum class Kind : uint8_t { text, characters, tokens, rule, sequence, choice, repeat };

  Kind kind = Kind::sequence;
  uint32_t index = 0;  // into the Syntax's list of that kind
  uint32_t least = 0;
  uint32_t most = 0;
  std::vector<Expression> parts;
};

struct NamedRule {
  std::string name;
  int line = 0;  // of the definition, or until that is read, of the first use
  bool is_defined = false;
  Expression body;
};

struct Syntax {
  std::vector<NamedRule> rules;  // the first is `root`
  std::vector<std::string> texts;
  std::vector<CharSet> characters;
  std::vector<TokenSet> tokens;
};

// Every rule in the result is defined. Throws, naming the line and the fault.
Syntax parse_gbnf(std::string_view source);

[[noreturn]] void fail_as_too_large();

}  // namespace caravan::grammar
