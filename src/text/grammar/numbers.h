#pragma once

#include <span>
#include <string>

#include "text/grammar/terms.h"

// Sets of numbers, as the languages of their decimals: no exponent, no leading zeros, and no sign on zero.
namespace caravan::grammar {

inline constexpr uint32_t kWholeDigits = 18;  // always within a 64-bit integer
inline constexpr uint32_t kFractionDigits = 17;

struct Bound {
  std::string decimal;
  bool is_upper = false;
  bool is_exclusive = false;
};

// The shortest decimal that reads as `value`, which must be finite.
std::string decimal_of(double value);

// The numbers within `bounds`, and for fractions, still within them once rounded to a double.
Term within(Terms& terms, std::span<const Bound> bounds, bool has_fractions);
// Throws if the automaton would be large.
Term multiples_of(Terms& terms, std::string_view decimal);
// The numbers that a model may write: short ones, unless `bounds` leave only long ones.
Term writable_numbers(Terms& terms, std::span<const Bound> bounds, bool has_fractions);

}  // namespace caravan::grammar
