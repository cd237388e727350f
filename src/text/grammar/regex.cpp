#include "text/grammar/regex.h"

#include <utf8proc.h>

#include <algorithm>
#include <optional>

#include "base/encoding.h"
#include "base/error.h"
#include "text/grammar/limits.h"
#include "text/grammar/scanner.h"

namespace caravan::grammar {
namespace {

Reading opposite(Reading reading) { return reading == Reading::all_agree ? Reading::any_allows : Reading::all_agree; }

const CharSet& unicode_digits() {
  static const CharSet digits = [] {
    std::vector<Range> ranges;
    for (uint32_t code = 0; code < 0x20000; ++code) {
      if (utf8proc_category(static_cast<int32_t>(code)) == UTF8PROC_CATEGORY_ND) ranges.push_back({code, code});
    }
    return CharSet(std::move(ranges));
  }();
  return digits;
}

// For the letter of \d, \w, \s or one of their opposites.
CharSet shorthand(uint32_t letter, Reading reading) {
  if (letter < 'a') return ~shorthand(letter - 'A' + 'a', opposite(reading));
  const bool is_wide = reading == Reading::any_allows;
  if (letter == 'd') return is_wide ? unicode_digits() : CharSet('0', '9');
  if (letter == 'w') {
    return CharSet({{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}) | (is_wide ? ~CharSet(0, 0x7F) : CharSet());
  }
  std::vector<Range> spaces = {{'\t', '\r'}, {' ', ' '}};
  if (is_wide) {
    spaces.insert(spaces.end(), {{0x1C, 0x1F}, {0x2000, 0x200A}, {0x2028, 0x2029}});
    for (const uint32_t code : {0x85, 0xA0, 0x1680, 0x202F, 0x205F, 0x3000, 0xFEFF}) spaces.push_back({code, code});
  }
  return CharSet(std::move(spaces));
}

// A part of a pattern. One without assertions is simply a term.
struct Piece {
  enum class Kind { term, start, end, ahead, not_ahead, sequence, choice };

  Kind kind = Kind::term;
  Term term = Terms::kEmpty;
  std::vector<Piece> parts;
};

class RegexParser : Scanner {
 public:
  RegexParser(Terms& terms, std::string_view pattern) : Scanner{pattern}, terms_(terms) {}

  Term parse(Reading reading) {
    const Piece whole = choice(reading, 0);
    if (!rest.empty()) fail("it has a ) without a (");
    const Term skipped = terms_.then(terms_.characters(CharSet::all()), Terms::kAnything);
    const Term at_start = before(whole, Terms::kAnything, Place::start);
    const Term later = before(whole, Terms::kAnything, Place::later);
    if (at_start == later) return terms_.then(Terms::kAnything, later);
    return terms_.any_of({at_start, terms_.then(skipped, later)});
  }

 private:
  using Kind = Piece::Kind;
  enum class Place { start, later, unknown };

  static bool may_read(const Piece& piece) {
    if (piece.kind == Kind::term) return piece.term != Terms::kEmpty;
    return (piece.kind == Kind::sequence || piece.kind == Kind::choice) && std::ranges::any_of(piece.parts, may_read);
  }

  // The texts that start with `piece` and go on as `after`. An assertion is a condition on all the rest.
  Term before(const Piece& piece, Term after, Place place) {
    switch (piece.kind) {
      case Kind::term: return terms_.then(piece.term, after);
      case Kind::end: return terms_.matches(after, "") ? Terms::kEmpty : Terms::kNothing;
      case Kind::start:
        if (place == Place::unknown) fail("^ is supported only at the start");
        return place == Place::start ? after : Terms::kNothing;
      case Kind::ahead:
      case Kind::not_ahead: {
        const Term seen = before(piece.parts.front(), Terms::kAnything, place);
        return terms_.all_of({piece.kind == Kind::ahead ? seen : terms_.all_but(seen), after});
      }
      case Kind::sequence: {
        const size_t reader = std::ranges::find_if(piece.parts, may_read) - piece.parts.begin();
        for (size_t at = piece.parts.size(); at-- > 0;) {
          after = before(piece.parts[at], after, at > reader && place == Place::start ? Place::unknown : place);
        }
        return after;
      }
      case Kind::choice: break;
    }
    std::vector<Term> options;
    options.reserve(piece.parts.size());
    for (const Piece& part : piece.parts) options.push_back(before(part, after, place));
    return terms_.any_of(options);
  }

  Piece joined(Piece whole) {
    const auto is_term = [](const Piece& part) { return part.kind == Kind::term; };
    if (!std::ranges::all_of(whole.parts, is_term)) {
      // Each of these can nest the term once more, and terms are walked by recursion.
      if (++groups_with_assertions_ > kMaxNesting) {
        fail("it has more than {} groups with anchors or lookaheads", kMaxNesting);
      }
      return whole;
    }
    return {Kind::term, before(whole, Terms::kEmpty, Place::later)};
  }

  Piece choice(Reading reading, int depth) {
    if (depth > kMaxNesting) fail("its groups are nested more than {} deep", kMaxNesting);
    Piece options = {Kind::choice};
    do {
      Piece sequence = {Kind::sequence};
      while (!rest.empty() && !is_at("|)")) sequence.parts.push_back(repeated(atom(reading, depth)));
      options.parts.push_back(joined(std::move(sequence)));
    } while (take("|"));
    return joined(std::move(options));
  }

  std::optional<Range> counts() {
    if (take("*")) return Range{0, kUnbounded};
    if (take("+")) return Range{1, kUnbounded};
    if (take("?")) return Range{0, 1};
    if (rest.starts_with("{,")) fail("validators disagree on {{,n}}; write {{0,n}}");
    Scanner ahead = {rest};
    const std::optional<uint32_t> least = ahead.take("{") ? ahead.number() : std::nullopt;
    if (!least) return std::nullopt;
    const uint32_t most = ahead.take(",") ? ahead.number().value_or(kUnbounded) : *least;
    if (!ahead.take("}")) return std::nullopt;  // a brace that starts no count is itself
    if (*least > most) fail("{{{},{}}} runs backwards", *least, most);
    rest = ahead.rest;
    return Range{*least, most};
  }

  Piece repeated(Piece piece) {
    const std::optional<Range> times = counts();
    if (!times) return piece;
    take("?");  // being lazy changes nothing about whether there is a match
    if (piece.kind == Kind::term) return {Kind::term, terms_.repeat(piece.term, times->first, times->last)};
    if (*times != Range{0, 1}) fail("an anchor or lookahead inside a repetition is not supported");
    return {.kind = Kind::choice, .parts = {std::move(piece), {}}};
  }

  Piece group(Reading reading, int depth) {
    const Kind kind = take("?=") ? Kind::ahead : take("?!") ? Kind::not_ahead : Kind::choice;
    if (kind == Kind::choice && !take("?:")) {
      if (take("?<=") || take("?<!")) fail("lookbehind is not supported");
      if (take("?<") || take("?P<")) {
        rest.remove_prefix(rest.find('>') + 1);
      } else if (is_at("?")) {
        fail("({} is not supported", printable(rest.substr(0, 3)));
      }
    }
    Piece inside = choice(kind == Kind::not_ahead ? opposite(reading) : reading, depth + 1);
    if (!take(")")) fail("it has a ( without a )");
    if (kind == Kind::choice) return inside;
    return {.kind = kind, .parts = {std::move(inside)}};
  }

  Piece atom(Reading reading, int depth) {
    if (take("(")) return group(reading, depth);
    if (take("^") || take("\\A")) return {Kind::start};
    if (take("$") || take("\\z") || take("\\Z")) return {Kind::end};
    if (is_at("*+?")) fail("its {} has nothing to repeat", rest.front());
    if (take("[")) return {Kind::term, terms_.characters(character_class(reading))};
    if (!take(".")) return {Kind::term, terms_.characters(member(reading))};
    const CharSet other_ends = reading == Reading::all_agree ? CharSet({{'\r', '\r'}, {0x2028, 0x2029}}) : CharSet();
    return {Kind::term, terms_.characters(~(CharSet('\n', '\n') | other_ends))};
  }

  uint32_t hexadecimal(size_t digits) {
    const bool is_braced = take("{");
    const std::optional<uint32_t> code = number(16, is_braced ? std::string_view::npos : digits);
    if (!code || *code > CharSet::kLast || (is_braced && !take("}"))) fail("it has a malformed \\x or \\u");
    return *code;
  }

  uint32_t single() {
    if (rest.empty() || rest == "\\") fail("it ends inside a class or an escape");
    if (!take("\\")) return character();
    constexpr std::string_view kLetters = "tnvfr";
    if (is_at(kLetters)) return '\t' + kLetters.find(static_cast<char>(character()));
    if (take("x")) return hexadecimal(2);
    if (take("u")) {
      const uint32_t code = hexadecimal(4);
      Scanner ahead = {rest};
      const uint32_t low = code >> 10 == 0x36 && ahead.take("\\u") ? ahead.number(16, 4).value_or(0) : 0;
      if (low >> 10 != 0x37) return code;
      rest = ahead.rest;
      return 0x10000 + ((code & 0x3FF) << 10) + (low & 0x3FF);
    }
    const uint32_t code = character();
    if (code == '0' && !is_at("0123456789")) return 0;
    if (code != '_' && shorthand('w', Reading::all_agree).contains(code)) {
      fail("\\{} is not supported", static_cast<char>(code));
    }
    return code;
  }

  bool is_at_shorthand() const { return is_at("\\") && Scanner{rest.substr(1)}.is_at("dDwWsS"); }

  CharSet member(Reading reading, bool in_class = false) {
    if (is_at_shorthand() && take("\\")) return shorthand(character(), reading);
    const uint32_t first = single();
    if (!in_class || rest.starts_with("-]") || !take("-")) return {first, first};
    if (is_at_shorthand()) return CharSet({{first, first}, {'-', '-'}});
    const uint32_t last = single();
    if (first > last) fail("one of its ranges runs backwards");
    return {first, last};
  }

  CharSet character_class(Reading reading) {
    const bool negated = take("^");
    if (is_at("]")) fail("validators disagree on a class that starts with ]; write \\]");
    std::vector<Range> ranges;
    while (!take("]")) {
      if (rest.starts_with("[:")) fail("[:name:] is not supported");
      const CharSet part = member(negated ? opposite(reading) : reading, true);
      terms_.spend(4 * part.ranges().size());
      ranges.insert(ranges.end(), part.ranges().begin(), part.ranges().end());
    }
    const CharSet set(std::move(ranges));
    return negated ? ~set : set;
  }

  Terms& terms_;
  int groups_with_assertions_ = 0;
};

}  // namespace

Term regex_term(Terms& terms, std::string_view pattern, Reading reading) {
  if (pattern.size() > kMaxPatternBytes) fail("it is longer than {} bytes", kMaxPatternBytes);
  terms.spend(4 * pattern.size());
  return RegexParser(terms, pattern).parse(reading);
}

}  // namespace caravan::grammar
