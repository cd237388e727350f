#include "text/grammar/numbers.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <numeric>

#include "base/encoding.h"
#include "base/error.h"
#include "text/grammar/regex.h"
#include "text/grammar/scanner.h"

namespace caravan::grammar {
namespace {

constexpr uint32_t kMaxDivisor = 128;

struct Decimal {
  explicit Decimal(std::string_view text) : is_negative(text.starts_with('-')) {
    text.remove_prefix(is_negative);
    whole = text.substr(0, text.find('.'));
    fraction = text.substr(std::min(whole.size() + 1, text.size()));
  }

  bool is_negative;
  std::string_view whole;
  std::string_view fraction;  // never ends in 0
};

Term digits(Terms& terms, uint32_t least, uint32_t most) {
  return terms.repeat(terms.characters({'0', '9'}), least, most);
}

// Both leave the sign aside.
Term equal_to(Terms& terms, const Decimal& bound) {
  const std::string fraction = bound.fraction.empty() ? R"((\.0+)?)" : fmt::format(R"(\.{}0*)", bound.fraction);
  return regex_term(terms, fmt::format("^{}{}$", bound.whole, fraction));
}

Term less_than(Terms& terms, const Decimal& bound) {
  const auto diverging = [&](uint32_t digit, Term if_lower, Term if_same) {
    return terms.any_of({terms.then(terms.characters({'0', digit - 1}), if_lower),
                         terms.then(terms.characters({digit, digit}), if_same)});
  };
  Term rest = Terms::kNothing;
  for (size_t at = bound.fraction.size(); at-- > 0;) {
    rest = terms.any_of({Terms::kEmpty, diverging(bound.fraction[at], Terms::kAnything, rest)});
  }
  if (rest != Terms::kNothing) rest = terms.repeat(terms.then(terms.text("."), rest), 0, 1);
  const Term any_fraction = terms.repeat(terms.then(terms.text("."), Terms::kAnything), 0, 1);
  const uint32_t size = bound.whole.size();
  for (uint32_t left = 0; left < size; ++left) {
    rest = diverging(bound.whole[size - 1 - left], terms.then(digits(terms, left, left), any_fraction), rest);
  }
  return terms.any_of({rest, terms.then(digits(terms, 1, size - 1), any_fraction)});
}

Term below(Terms& terms, const Decimal& bound, bool or_equal) {
  const Term less = less_than(terms, bound);
  const Term at_most = terms.any_of({less, equal_to(terms, bound)});
  if (bound.is_negative) return terms.then(terms.text("-"), terms.all_but(or_equal ? less : at_most));
  return terms.any_of({terms.then(terms.text("-"), Terms::kAnything), or_equal ? at_most : less});
}

// 0.99999999999999999 is below 1 but reads as 1, so the bound moves to the next double.
Bound inclusive(const Bound& bound) {
  const double largest = std::numeric_limits<double>::max();
  const double value = parse_double(bound.decimal).value();
  return {decimal_of(std::nextafter(value, bound.is_upper ? -largest : largest)), bound.is_upper};
}

}  // namespace

std::string decimal_of(double value) {
  char text[400];
  return {text, std::to_chars(text, std::end(text), value == 0 ? 0.0 : value, std::chars_format::fixed).ptr};
}

Term within(Terms& terms, std::span<const Bound> bounds, bool has_fractions) {
  std::vector<Term> all;
  for (Bound bound : bounds) {
    if (has_fractions && bound.is_exclusive) bound = inclusive(bound);
    const Term lower = below(terms, Decimal(bound.decimal), bound.is_upper != bound.is_exclusive);
    all.push_back(bound.is_upper ? lower : terms.all_but(lower));
  }
  return terms.all_of(all);
}

Term multiples_of(Terms& terms, std::string_view decimal) {
  const Decimal step(decimal);
  const std::string all = std::string(step.whole) + std::string(step.fraction);
  const size_t end = all.find_last_not_of('0') + 1;
  uint32_t divisor = Scanner{std::string_view(all).substr(0, end)}.number().value_or(0);
  if (step.is_negative || divisor == 0 || divisor > kMaxDivisor || step.fraction.size() > kFractionDigits) {
    fail("it must be a whole number from 1 to {} times a power of ten", kMaxDivisor);
  }
  // With each decimal place fewer, the digits stand for ten times as much.
  std::vector<Term> options = {terms.text("0")};
  for (size_t places = step.fraction.size(); places > 0; --places, divisor /= std::gcd(divisor, 10U)) {
    const Term shape = regex_term(terms, fmt::format(R"(^-?\d+\.\d{{{}}}$)", places));
    options.push_back(terms.all_of({shape, terms.divisible(divisor)}));
  }
  const Term leading = terms.all_of({regex_term(terms, R"(^-?\d+$)"), terms.divisible(divisor)});
  options.push_back(terms.then(leading, terms.text(all.substr(end))));
  return terms.any_of(options);
}

Term writable_numbers(Terms& terms, std::span<const Bound> bounds, bool has_fractions) {
  size_t whole = kWholeDigits;
  size_t places = kFractionDigits;
  for (const Bound& bound : bounds) {
    const Decimal decimal(bound.decimal);
    if (decimal.is_negative == bound.is_upper) {
      whole = std::clamp<size_t>(decimal.whole.size() + 1, whole, std::numeric_limits<double>::max_exponent10);
    } else if (decimal.whole == "0") {
      places = std::max(places, decimal.fraction.size() + 1);
    }
  }
  const std::string fraction = has_fractions ? fmt::format(R"((\.\d{{1,{}}})?)", places) : "";
  return regex_term(terms, fmt::format(R"(^(?!-[0.]*$)-?(0|[1-9]\d{{0,{}}}){}$)", whole - 1, fraction));
}

}  // namespace caravan::grammar
