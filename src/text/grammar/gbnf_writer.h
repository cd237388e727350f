#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "text/grammar/terms.h"

namespace caravan::grammar {

// An expression that nothing matches. Whatever needs it is dropped when the grammar is compiled.
inline constexpr std::string_view kNever = "[]";

std::string literal(std::string_view text);
std::string alternatives(const std::vector<std::string>& options);
std::string repeated(std::string_view expression, Range times);

// Collects GBNF rules whose names share a prefix. Throws when they grow too large.
class GbnfWriter {
 public:
  explicit GbnfWriter(std::string_view prefix) : prefix_(prefix) {}

  std::string new_name();
  void define(std::string_view name, std::string_view body);
  // The name of a rule with this body.
  std::string rule(const std::string& body);

  // The texts of `dfa` whose length is within `length`, as they stand or as the inside of a JSON string. If that takes
  // many rules, the longest are left out.
  enum class Spelling { plain, escaped };
  std::string texts(const Dfa& dfa, Range length, Spelling spelling);

  const std::string& source() const { return source_; }

 private:
  std::string characters(const CharSet& set, Spelling spelling);

  std::string prefix_;
  std::string source_;
  size_t names_ = 0;
  std::map<std::string, std::string> rules_;  // by body
  std::map<CharSet, std::string> escaped_;
};

}  // namespace caravan::grammar
