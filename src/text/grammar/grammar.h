#pragma once

#include <memory>
#include <string_view>

#include "base/error.h"

namespace caravan {

// The grammar is well formed, but no text matches it.
class EmptyGrammar : public Error {
 public:
  using Error::Error;
};

// A context-free language of UTF-8 text and of tokens. Immutable, and safe from several threads.
class Grammar {
 public:
  // GBNF, starting at the rule `root`. `<[12]>` is the token with that id. Throws, naming the line and the fault.
  static Grammar from_gbnf(std::string_view source);

  size_t bytes() const;

  struct Rules;
  const Rules& rules() const { return *rules_; }

 private:
  explicit Grammar(std::shared_ptr<const Rules> rules) : rules_(std::move(rules)) {}

  std::shared_ptr<const Rules> rules_;
};

}  // namespace caravan
