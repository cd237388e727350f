#include "text/grammar/terms.h"

#include <algorithm>

#include "base/error.h"
#include "text/grammar/limits.h"
#include "text/grammar/scanner.h"

namespace caravan::grammar {
namespace {

[[noreturn]] void fail_as_too_complex(size_t limit, std::string_view unit) {
  fail(
      "the schema is too complex to enforce: it takes more than {} {}; simplify its patterns, bounds and unions, or "
      "split it",
      limit, unit);
}

void drop_dead_ends(Dfa& dfa) {
  std::vector<std::vector<uint32_t>> sources(dfa.states.size());
  std::vector<uint32_t> open;
  for (uint32_t state = 0; state < dfa.states.size(); ++state) {
    for (const Dfa::Edge& edge : dfa.states[state].edges) sources[edge.target].push_back(state);
    if (dfa.states[state].accepts) open.push_back(state);
  }
  std::vector<bool> is_live(dfa.states.size());
  while (!open.empty()) {
    const uint32_t state = open.back();
    open.pop_back();
    if (!is_live[state]) open.insert(open.end(), sources[state].begin(), sources[state].end());
    is_live[state] = true;
  }
  for (Dfa::State& state : dfa.states) {
    std::erase_if(state.edges, [&](const Dfa::Edge& edge) { return !is_live[edge.target]; });
  }
}

}  // namespace

Terms::Terms() {
  intern({Kind::characters}, false);
  intern({Kind::empty}, true);
  all_but(kNothing);
}

void Terms::spend(size_t work) {
  work_ += work;
  if (work_ > kMaxSchemaWork) fail_as_too_complex(kMaxSchemaWork, "steps");
}

Term Terms::intern(Form form, bool has_empty) {
  spend(4 + form.parts.size() + form.set.ranges().size());
  if (forms_.size() == kMaxTerms) fail_as_too_complex(kMaxTerms, "terms");
  const auto [found, is_new] = numbers_.try_emplace(std::move(form), forms_.size());
  if (is_new) {
    forms_.push_back(&found->first);
    has_empty_.push_back(has_empty);
  }
  return found->second;
}

Term Terms::characters(const CharSet& set) { return intern({.kind = Kind::characters, .set = set}, false); }

Term Terms::text(std::string_view utf8) {
  Term result = kEmpty;
  while (!utf8.empty()) {
    const unicode::Character last = unicode::last_character(utf8);
    result = then(characters({last.code, last.code}), result);
    utf8.remove_suffix(last.size);
  }
  return result;
}

Term Terms::then(Term first, Term second) {
  if (first == kNothing || second == kNothing) return kNothing;
  if (first == kEmpty || second == kEmpty) return first == kEmpty ? second : first;
  if (second == kAnything && has_empty_[first]) return kAnything;
  return intern({.kind = Kind::then, .parts = {first, second}}, has_empty_[first] && has_empty_[second]);
}

Term Terms::repeat(Term body, uint32_t least, uint32_t most) {
  if (has_empty_[body]) least = 0;
  if (least > most) return kNothing;
  if (most == 0 || body == kEmpty) return kEmpty;
  if (body == kNothing) return least == 0 ? kEmpty : kNothing;
  if (least == 1 && most == 1) return body;
  return intern({Kind::repeat, least, most, {body}}, least == 0);
}

Term Terms::all_but(Term term) {
  if (forms_[term]->kind == Kind::all_but) return forms_[term]->parts.front();
  return intern({.kind = Kind::all_but, .parts = {term}}, !has_empty_[term]);
}

Term Terms::divisible(uint32_t divisor) {
  return divisor == 1 ? kAnything : intern({Kind::divisible, 0, divisor}, true);
}

// Flat, sorted and without repeats, which is what makes a term's derivatives finitely many.
Term Terms::combine(Kind kind, const std::vector<Term>& terms, Term neutral, Term decisive) {
  std::vector<Term> parts;
  for (const Term term : terms) {
    if (term == decisive) return decisive;
    if (forms_[term]->kind == kind) {
      parts.insert(parts.end(), forms_[term]->parts.begin(), forms_[term]->parts.end());
    } else if (term != neutral) {
      parts.push_back(term);
    }
  }
  spend(parts.size());
  std::ranges::sort(parts);
  parts.erase(std::unique(parts.begin(), parts.end()), parts.end());
  if (parts.size() <= 1) return parts.empty() ? neutral : parts.front();
  const size_t empties = std::ranges::count_if(parts, [&](Term part) -> bool { return has_empty_[part]; });
  const bool has_empty = kind == Kind::any_of ? empties > 0 : empties == parts.size();
  return intern({.kind = kind, .parts = std::move(parts)}, has_empty);
}

Term Terms::derivative(Term term, uint32_t code) {
  spend(1);
  const Form& form = *forms_[term];
  std::vector<Term> parts;
  switch (form.kind) {
    case Kind::empty: return kNothing;
    case Kind::characters: return form.set.contains(code) ? kEmpty : kNothing;
    case Kind::all_but: return term == kAnything ? term : all_but(derivative(form.parts[0], code));
    case Kind::divisible: {
      if (code < '0' || code > '9') return term;
      const uint32_t remainder = (form.first * 10 + code - '0') % form.second;
      return intern({Kind::divisible, remainder, form.second}, remainder == 0);
    }
    case Kind::repeat: {
      const Term rest = derivative(form.parts[0], code);
      if (rest == kNothing) return rest;
      return then(rest, repeat(form.parts[0], form.first - (form.first > 0), form.second - (form.second < kUnbounded)));
    }
    case Kind::then:
      // A loop, since a sequence may be long.
      for (; forms_[term]->kind == Kind::then; term = forms_[term]->parts[1]) {
        const Term head = forms_[term]->parts[0];
        parts.push_back(then(derivative(head, code), forms_[term]->parts[1]));
        if (!has_empty_[head]) return any_of(parts);
      }
      parts.push_back(derivative(term, code));
      return any_of(parts);
    case Kind::any_of:
    case Kind::all_of: break;
  }
  for (const Term part : form.parts) parts.push_back(derivative(part, code));
  return form.kind == Kind::any_of ? any_of(parts) : all_of(parts);
}

void Terms::find_cuts(Term term, std::vector<uint32_t>& cuts) {
  for (std::vector<Term> open = {term}; !open.empty();) {
    const Form& form = *forms_[open.back()];
    open.pop_back();
    spend(1 + form.set.ranges().size());
    for (const Range range : form.set.ranges()) cuts.insert(cuts.end(), {range.first, range.last + 1});
    for (uint32_t code = '0'; form.kind == Kind::divisible && code <= '9' + 1; ++code) cuts.push_back(code);
    const bool stops = form.kind == Kind::then && !has_empty_[form.parts[0]];
    open.insert(open.end(), form.parts.begin(), form.parts.end() - stops);
  }
}

bool Terms::matches(Term term, std::string_view utf8) {
  for (Scanner scanner = {utf8}; !scanner.rest.empty() && term != kNothing && term != kAnything;) {
    term = derivative(term, scanner.character());
  }
  return has_empty_[term];
}

Dfa Terms::automaton(Term term) {
  Dfa dfa;
  std::vector<Term> found = {term};
  std::map<Term, uint32_t> states = {{term, 0}};
  for (size_t state = 0; state < found.size(); ++state) {
    if (found.size() > kMaxPatternStates) fail_as_too_complex(kMaxPatternStates, "states");
    std::vector<uint32_t> cuts = {0, CharSet::kLast + 1};
    find_cuts(found[state], cuts);
    std::ranges::sort(cuts);
    std::map<Term, std::vector<Range>> targets;
    for (size_t cut = 1; cut < cuts.size(); ++cut) {
      const Range range = {cuts[cut - 1], cuts[cut] - 1};
      if (cuts[cut - 1] < cuts[cut]) targets[derivative(found[state], range.first)].push_back(range);
    }
    targets.erase(kNothing);
    dfa.states.push_back({has_empty_[found[state]]});
    for (auto& [target, ranges] : targets) {
      CharSet set(std::move(ranges));
      if (set.empty()) continue;
      const auto [entry, is_new] = states.try_emplace(target, found.size());
      if (is_new) found.push_back(target);
      dfa.states.back().edges.push_back({std::move(set), entry->second});
    }
  }
  drop_dead_ends(dfa);
  return dfa;
}

}  // namespace caravan::grammar
