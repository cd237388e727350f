#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "text/grammar/char_set.h"

namespace caravan::grammar {

// A regular language, by its number in a Terms.
using Term = uint32_t;

// Starts at state 0. Every other state leads to an accepting one.
struct Dfa {
  struct Edge {
    CharSet characters;
    uint32_t target;
  };
  struct State {
    bool accepts = false;
    std::vector<Edge> edges;
  };

  std::vector<State> states;
};

// Regular languages with intersection and complement, which become automata through their derivatives. One schema has
// one, which also keeps count of the work done for it. Everything throws past the limits.
class Terms {
 public:
  static constexpr Term kNothing = 0, kEmpty = 1, kAnything = 2;

  Terms();

  Term characters(const CharSet& set);
  Term text(std::string_view utf8);
  Term then(Term first, Term second);
  Term repeat(Term body, uint32_t least, uint32_t most);
  Term any_of(const std::vector<Term>& terms) { return combine(Kind::any_of, terms, kNothing, kAnything); }
  Term all_of(const std::vector<Term>& terms) { return combine(Kind::all_of, terms, kAnything, kNothing); }
  Term all_but(Term term);
  // Texts whose digits, read as one number, are a multiple of `divisor`.
  Term divisible(uint32_t divisor);

  bool matches(Term term, std::string_view utf8);
  Dfa automaton(Term term);

  void spend(size_t work);

 private:
  enum class Kind : uint8_t { characters, empty, all_but, then, repeat, any_of, all_of, divisible };
  struct Form {
    Kind kind;
    uint32_t first = 0;   // the least count, or the remainder so far
    uint32_t second = 0;  // the most, or the divisor
    std::vector<Term> parts;
    CharSet set;

    auto operator<=>(const Form&) const = default;
  };

  Term intern(Form form, bool has_empty);
  Term combine(Kind kind, const std::vector<Term>& terms, Term neutral, Term decisive);
  // What may follow `code` at the start of a text of `term`.
  Term derivative(Term term, uint32_t code);
  // Adds the codes at which the derivative may change.
  void find_cuts(Term term, std::vector<uint32_t>& cuts);

  std::map<Form, Term> numbers_;
  std::vector<const Form*> forms_;
  std::vector<bool> has_empty_;
  size_t work_ = 0;
};

}  // namespace caravan::grammar
