#include "text/grammar/schema.h"

#include <algorithm>
#include <deque>
#include <map>
#include <utility>

#include "base/error.h"
#include "text/grammar/gbnf_writer.h"
#include "text/grammar/grammar.h"
#include "text/grammar/limits.h"
#include "text/grammar/shapes.h"

namespace caravan {
namespace grammar {
namespace {

using Spelling = GbnfWriter::Spelling;

// Room for compact, spaced and indented styles, and no more.
constexpr std::string_view kSpace = R"(" "? ("\n" [ \t]{0,40})?)";
// A surrogate comes only in a pair, which counts as one character.
constexpr std::string_view kCharacter =
    R"([^"\\\x00-\x1F] | "\\" (["\\/bfnrt] | "u" (([0-9a-cA-CefEF] [0-9a-fA-F] | [dD] [0-7]) [0-9a-fA-F]{2} | )"
    R"([dD] [89abAB] [0-9a-fA-F]{2} "\\u" [dD] [c-fC-F] [0-9a-fA-F]{2})))";

// Keeping a closing tag out of a string takes a rule for each of the tag's characters, at each length.
constexpr uint32_t kLongestCountedBareString = 256;

struct Member {
  std::string expression;
  bool is_required = false;
};

class Translator {
 public:
  Translator(Terms& terms, std::string_view name, Strictness strictness, const ValueStyle& style)
      : terms_(terms),
        shapes_(terms),
        writer_(name),
        strictness_(strictness),
        notation_(style.notation),
        quote_(style.quote) {}

  // The body of the first rule, and the other rules.
  std::pair<std::string, std::string> translate(const Subschemas& root) {
    space_ = writer_.rule(notation_ == Notation::gemma ? literal("") : std::string(kSpace));
    comma_ = writer_.rule(R"("," )" + space_);
    std::string start = notation_ == Notation::xml ? parameters(root) : value(root);
    for (; !open_.empty(); open_.pop_front()) writer_.define(open_.front().second, body(*open_.front().first));
    return {std::move(start), writer_.source()};
  }

 private:
  // Shapes are named here and written later, so that recursion in a schema needs none here.
  std::string value(const Subschemas& schemas) {
    std::string& expression = values_[schemas];
    if (!expression.empty()) return expression;
    const std::vector<Shape>& shapes = shapes_.of(schemas);
    shapes_.check_exclusive(shapes);
    std::vector<std::string> options;
    for (const Shape& shape : shapes) {
      std::string& name = shape_names_[shape.parts];
      if (name.empty()) open_.emplace_back(&shape, name = writer_.new_name());
      options.push_back(name);
    }
    return expression = options.size() <= 1 ? alternatives(options) : writer_.rule(alternatives(options));
  }

  // The outermost object as XML. What lies inside its values is JSON.
  std::string parameters(const Subschemas& schemas) {
    shapes_.check_exclusive(shapes_.of(schemas));
    std::vector<std::string> options;
    for (const Shape& shape : shapes_.of(schemas)) {
      if (shape.values) refuse_keyword(*shape.parts.front(), "enum", "this model writes its arguments one by one");
      options.push_back(object(shape));
    }
    notation_ = Notation::json;
    return alternatives(options);
  }

  // With the line break that ends it.
  std::string parameter_value(const Subschemas& schemas) {
    notation_ = Notation::json;
    shapes_.check_exclusive(shapes_.of(schemas));
    std::vector<std::string> options;
    const auto add_line = [&](const std::string& line) { options.push_back(fmt::format(R"(({}) "\n")", line)); };
    for (const Shape& shape : shapes_.of(schemas)) {
      add_line(body(shape, kAnyType & ~kString));
      // Templates print these as Python does.
      const auto writes = [&](Types type, std::string_view json) {
        return shape.values ? std::ranges::any_of(*shape.values, [&](const Value* one) { return one->json == json; })
                            : (shape.written_types() & type) != 0;
      };
      if (writes(kBoolean, "true")) add_line(literal("True"));
      if (writes(kBoolean, "false")) add_line(literal("False"));
      if (writes(kNull, "null")) add_line(literal("None"));
      if (shape.values) {
        for (const Value* one : *shape.values) {
          if (one->type == kString && one->text.find(kParameterClose) == std::string::npos)
            add_line(literal(one->text));
        }
      } else if ((shape.written_types() & kString) != 0) {
        const std::string text = bare_string(shape, kParameterClose);
        // A model that forgets the line break can still close a string that may hold anything.
        const bool is_free = shape.strings == Terms::kAnything && shape.length == Range{0, kUnbounded};
        is_free ? options.push_back(text) : add_line(text);
      }
    }
    notation_ = Notation::xml;
    return writer_.rule(alternatives(options));
  }

  Term without(std::string_view text) {
    return terms_.all_but(terms_.then(Terms::kAnything, terms_.then(terms_.text(text), Terms::kAnything)));
  }

  // A string with no escapes, which `closer` ends.
  std::string bare_string(const Shape& shape, std::string_view closer) {
    Range length = shape.length;
    if (shape.strings == Terms::kAnything && length.last != kUnbounded && length.last > kLongestCountedBareString) {
      if (strictness_ == Strictness::everything) {
        const auto bounds = [&](const Subschema* part) { return part->length.last == length.last; };
        refuse_keyword(**std::ranges::find_if(shape.parts, bounds), "maxLength",
                       fmt::format("in this model's calls it can be {} at most", kLongestCountedBareString));
      }
      length.last = kUnbounded;
    }
    return texts(terms_.all_of({shape.strings, without(closer)}), length, Spelling::plain);
  }

  std::string constant(const Value& listed) const {
    return notation_ == Notation::gemma ? gemma_value(listed.json, quote_) : literal(listed.json);
  }

  std::string body(const Shape& shape, Types wanted = kAnyType) {
    std::vector<std::string> options;
    if (shape.values) {
      for (const Value* listed : *shape.values) {
        if ((listed->type & wanted) != 0) options.push_back(constant(*listed));
      }
      return alternatives(options);
    }
    const Types types = shape.written_types() & wanted;
    const bool is_gemma = notation_ == Notation::gemma;
    if ((types & kObject) != 0) options.push_back(object(shape));
    if ((types & kArray) != 0) options.push_back(array(shape));
    if ((types & kString) != 0) {
      options.push_back(is_gemma ? fmt::format("{0} {1} {0}", quote_, bare_string(shape, kGemmaQuote))
                                 : string(shape.strings, shape.length));
    }
    if ((types & kNumber) != 0) options.push_back(number(shape, (types & kFraction) != 0));
    if ((types & kBoolean) != 0) options.emplace_back(R"("true" | "false")");
    if ((types & kNull) != 0) options.emplace_back(is_gemma ? R"("null" | "None")" : R"("null")");
    return alternatives(options);
  }

  std::string texts(Term term, Range length, Spelling spelling) {
    std::string& name = texts_[{term, length, spelling}];
    if (name.empty()) name = writer_.texts(terms_.automaton(term), length, spelling);
    return name;
  }

  std::string string(Term pattern, Range length) {
    const std::string inside = pattern == Terms::kAnything ? repeated(writer_.rule(std::string(kCharacter)), length)
                                                           : texts(pattern, length, Spelling::escaped);
    return writer_.rule(fmt::format(R"("\"" {} "\"")", inside));
  }

  std::string number(const Shape& shape, bool has_fractions) {
    if (shape.bounds.empty() && shape.multiples == Terms::kAnything) {
      std::string whole = writer_.rule(fmt::format(R"("-"? ("0" | [1-9] [0-9]{{0,{}}}))", kWholeDigits - 1));
      if (!has_fractions) return whole;
      return writer_.rule(fmt::format(R"({} ("." [0-9]{{1,{}}})? ([eE] [-+]? [0-9] [0-9]?)?)", whole, kFractionDigits));
    }
    const Term allowed = terms_.all_of({writable_numbers(terms_, shape.bounds, has_fractions),
                                        within(terms_, shape.bounds, has_fractions), shape.multiples});
    return texts(allowed, {0, kUnbounded}, Spelling::plain);
  }

  std::string enclosed(std::string_view brackets, std::string_view inside, bool may_be_empty) {
    if (notation_ == Notation::xml) return fmt::format("({}){}", inside, may_be_empty ? "?" : "");
    return fmt::format(R"("{0}" {1} ({2} {1}){3} "{4}")", brackets[0], space_, inside, may_be_empty ? "?" : "",
                       brackets[1]);
  }

  std::string separator() const { return notation_ == Notation::xml ? "" : comma_; }

  // What can follow `count` members, where only `extra` ones are left. Those may repeat a name, so that together they
  // count as one towards the least.
  std::string extras(const std::string& extra, uint32_t count, Range total) {
    const uint32_t least = std::max(total.first, 1U);
    if (extra.empty() || count == total.last) return count >= least ? literal("") : std::string(kNever);
    if (count + 1 < least) return std::string(kNever);
    const std::string later = separator() + " " + extra;
    if (count == 0) return extra + " " + repeated(later, {0, total.last - 1});
    return repeated(later, {count < least, total.last - count});
  }

  // Some of `members` in their order, and then any number of `extra`, which may be empty.
  std::string selection(std::string_view brackets, const std::vector<Member>& members, const std::string& extra,
                        Range total) {
    const uint32_t size = members.size();
    if (total.first > total.last || total.first > size + 1) return std::string(kNever);
    const bool is_capped = total.last < (extra.empty() ? size : kUnbounded);
    if (!is_capped) total.last = kUnbounded;
    const uint32_t top = is_capped ? total.last : std::max(total.first, 1U);  // higher counts need not be told apart
    uint32_t required = std::ranges::count_if(members, &Member::is_required);
    if (required > total.last) return std::string(kNever);
    const bool may_be_empty = required == 0 && total.first == 0;

    // From the last member back: the rule for what follows, by how many have been written.
    std::map<uint32_t, std::string> rest;
    for (uint32_t count = std::min(required, top); count <= std::min(size, top); ++count) {
      rest[count] = writer_.rule(extras(extra, count, total));
    }
    for (uint32_t index = size; index-- > 0;) {
      const Member& member = members[index];
      required -= member.is_required;
      std::map<uint32_t, std::string> earlier;
      for (uint32_t count = std::min(required, top); count <= std::min(index, top); ++count) {
        terms_.spend(8 + member.expression.size() / 8);
        std::vector<std::string> options;
        if (count < total.last) {
          const std::string& after = rest.at(std::min(count + 1, top));
          options.push_back(fmt::format("{} {} {}", count > 0 ? separator() : "", member.expression, after));
        }
        if (!member.is_required) options.push_back(rest.at(count));
        earlier[count] = writer_.rule(alternatives(options));
      }
      rest = std::move(earlier);
    }
    return enclosed(brackets, rest.at(0), may_be_empty);
  }

  std::string array(const Shape& shape) {
    const Range total = shape.item_count;
    uint32_t prefix = 0;
    for (const Subschema* part : shape.parts) prefix = std::max<uint32_t>(prefix, part->prefix_items.size());
    const auto unique = std::ranges::find_if(shape.parts, &Subschema::has_unique_items);
    if (unique != shape.parts.end() && total.last > 1) {
      const auto values = prefix == 0 ? shapes_.values(shape.item(0)) : std::nullopt;
      if (!values) refuse_keyword(**unique, "uniqueItems", "it is supported only where the items are an enum");
      std::vector<Member> members;
      for (const Value* listed : *values) members.push_back({constant(*listed)});
      return selection("[]", members, "", total);
    }
    if (total.first > total.last) return std::string(kNever);
    if (total.last == 0) return enclosed("[]", kNever, true);
    prefix = std::clamp(prefix, 1U, total.last);
    const Range more = {total.first - std::min(total.first, prefix), total.last - prefix};
    std::string rest = more.last == 0 ? "" : repeated(comma_ + " " + value(shape.item(prefix)), more);
    for (uint32_t index = prefix; index-- > 1;) {
      terms_.spend(shape.parts.size());
      const std::string item = value(shape.item(index));
      rest = writer_.rule(fmt::format("({} {} {}){}", comma_, item, rest, index < total.first ? "" : "?"));
    }
    return enclosed("[]", value(shape.item(0)) + " " + rest, total.first == 0);
  }

  std::string property(std::string_view key, const Subschemas& schemas) {
    if (notation_ == Notation::xml) {
      return fmt::format(R"({} {} ">\n" {} {} "\n")", literal(kParameterOpen), key, parameter_value(schemas),
                         literal(kParameterClose));
    }
    return fmt::format(R"({} ":" {} {})", key, notation_ == Notation::json ? R"(" "?)" : "", value(schemas));
  }

  std::string listed_key(const std::string& name) const {
    if (notation_ == Notation::json) return literal(json_string(name));
    if (notation_ == Notation::gemma) return gemma_key(name, quote_);
    return name.find('>') == std::string::npos ? literal(name) : std::string(kNever);
  }

  std::string unlisted_key(Term names) {
    if (notation_ == Notation::json) return string(names, {0, kUnbounded});
    // Nothing that would end a bare key, or be skipped before one.
    const CharSet inner = ~CharSet({{0, 0x1F}, {':', ':'}, {'<', '<'}, {'>', '>'}, {'{', '{'}, {'}', '}'}});
    const Term bare = terms_.then(terms_.characters(inner & ~CharSet(' ', ' ')),
                                  terms_.repeat(terms_.characters(inner), 0, kUnbounded));
    return texts(terms_.all_of({names, bare}), {0, kUnbounded}, Spelling::plain);
  }

  // Properties whose names are not listed: they match the pattern `chosen` and no other, or with null, none at all.
  std::string unlisted(const Shape& shape, Term names, const PatternProperty* chosen) {
    std::vector<Term> demands = {names};
    Subschemas schemas;
    for (const Subschema* part : shape.parts) {
      const Subschema* schema = part->additional_properties;
      for (const PatternProperty& pattern : part->pattern_properties) {
        demands.push_back(&pattern == chosen ? pattern.sure : terms_.all_but(pattern.possible));
        if (&pattern == chosen) schema = pattern.schema;
      }
      if (schema != nullptr) schemas.push_back(schema);
    }
    return property(unlisted_key(terms_.all_of(demands)), schemas);
  }

  // Empty if there are none.
  std::string any_unlisted(const Shape& shape, Term names) {
    std::vector<const PatternProperty*> kinds;
    if (shape.is_open()) kinds.push_back(nullptr);
    for (const Subschema* part : shape.parts) {
      for (const PatternProperty& pattern : part->pattern_properties) kinds.push_back(&pattern);
    }
    if (kinds.empty()) return {};
    std::vector<Term> listed;
    listed.reserve(shape.names.size());
    for (const std::string& name : shape.names) listed.push_back(terms_.text(name));
    const Term others = terms_.all_of({names, terms_.all_but(terms_.any_of(listed))});
    std::vector<std::string> options;
    options.reserve(kinds.size());
    for (const PatternProperty* kind : kinds) options.push_back(unlisted(shape, others, kind));
    return writer_.rule(alternatives(options));
  }

  std::string object(const Shape& shape) {
    const Term names = shapes_.property_names(shape);
    std::vector<Member> members;
    std::vector<std::string> ordered = shape.names;
    if (notation_ == Notation::gemma) std::ranges::stable_sort(ordered, sorts_before);
    for (const std::string& name : ordered) {
      const std::string key = terms_.matches(names, name) ? listed_key(name) : std::string(kNever);
      members.push_back({property(key, shapes_.property(shape, name)), shape.required.contains(name)});
    }
    const std::string extra = any_unlisted(shape, names);
    Range total = shape.property_count;
    for (const Subschema* part : shape.parts) {
      if (part->property_count.first <= members.size() + !extra.empty()) continue;
      if (strictness_ == Strictness::everything) {
        refuse_keyword(*part, "minProperties", "list that many in \"properties\", since other names may repeat");
      }
      total.first = 0;
    }
    return selection("{}", members, extra, total);
  }

  Terms& terms_;
  Shapes shapes_;
  GbnfWriter writer_;
  Strictness strictness_;
  Notation notation_;  // of what is being written
  std::string quote_;
  std::string space_;
  std::string comma_;
  std::map<Subschemas, std::string> values_;
  std::map<Subschemas, std::string> shape_names_;  // by their parts
  std::deque<std::pair<const Shape*, std::string>> open_;
  std::map<std::tuple<Term, Range, Spelling>, std::string> texts_;
};

std::string translate(Terms& terms, const Subschema& root, std::string_view name, Strictness strictness,
                      const ValueStyle& style) {
  const auto [start, rules] = Translator(terms, name, strictness, style).translate({&root});
  std::string source = fmt::format("{} ::= {}\n{}", name, start, rules);
  try {
    Grammar::from_gbnf(name == "root" ? source : fmt::format("root ::= {}\n{}", name, source));
  } catch (const EmptyGrammar&) {
    fail(
        "no value fits the schema: look for bounds, lengths or patterns that contradict each other, for a required "
        "property that is not allowed, and for one that must hold itself");
  }
  return source;
}

std::string translate(const Json& schema, std::string_view name, Strictness strictness, const ValueStyle& style) {
  Terms terms;
  return translate(terms, read_schema(schema, terms, strictness).front(), name, strictness, style);
}

}  // namespace
}  // namespace grammar

std::string schema_to_gbnf(const Json& schema, std::string_view name, Unenforced unenforced, const ValueStyle& style) {
  using grammar::Strictness;
  if (unenforced == Unenforced::refuse) return grammar::translate(schema, name, Strictness::everything, style);
  for (const Strictness strictness : {Strictness::what_it_can, Strictness::only_structure}) {
    try {
      return grammar::translate(schema, name, strictness, style);
    } catch (const Error&) {
      continue;  // the next asks for less
    }
  }
  grammar::Terms terms;
  const grammar::Subschema outline = {.has_own_demands = true, .types = grammar::declared_types(schema)};
  return grammar::translate(terms, outline, name, Strictness::only_structure, style);
}

std::shared_ptr<const Json> read_schema_file(const Path& path) {
  std::shared_ptr<const Json> schema =
      grammar::parse_schema(read_text_file(path, grammar::kMaxFileBytes), path.string());
  try {
    schema_to_gbnf(*schema);
  } catch (const Error& error) {
    fail("{}: {}", path.string(), error.what());
  }
  return schema;
}

}  // namespace caravan
