#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/json.h"
#include "text/grammar/numbers.h"
#include "text/grammar/terms.h"

namespace caravan::grammar {

// A set of JSON types.
using Types = unsigned;
inline constexpr Types kNull = 1, kBoolean = 2, kInteger = 4, kFraction = 8, kString = 16, kArray = 32, kObject = 64;
inline constexpr Types kNumber = kInteger | kFraction, kAnyType = 127;

// One that `const` or `enum` names.
struct Value {
  Types type = kNull;
  std::string json;
  std::string text;  // a string's content, or a number's decimal
};

struct Subschema;
using Subschemas = std::vector<const Subschema*>;

struct Union {
  Subschemas branches;
  bool is_exclusive = false;
  const Subschema* owner = nullptr;
};

struct PatternProperty {
  Term sure;      // names that every validator takes to match
  Term possible;  // and that any does
  const Subschema* schema;
};

// One schema object's keywords, checked. Null stands for a schema that allows anything.
struct Subschema {
  std::string place;  // a JSON pointer
  Subschemas all_of;  // with the target of $ref
  std::vector<Union> unions;

  bool has_own_demands = false;  // any of what follows
  Types types = kAnyType;
  Types described = 0;  // the types that its other keywords speak of
  std::vector<std::vector<Value>> value_lists;

  Term strings = Terms::kAnything;
  Range length = {0, kUnbounded};

  std::vector<Bound> bounds;
  Term multiples = Terms::kAnything;

  Subschemas prefix_items;
  const Subschema* items = nullptr;
  Range item_count = {0, kUnbounded};
  bool has_unique_items = false;

  bool lists_properties = false;
  std::vector<std::string> names;  // of the properties, in their order
  std::map<std::string, const Subschema*> properties;
  std::vector<std::string> required;
  std::vector<PatternProperty> pattern_properties;
  const Subschema* additional_properties = nullptr;
  const Subschema* property_names = nullptr;
  Range property_count = {0, kUnbounded};
};

enum class Strictness {
  everything,     // what cannot be enforced is an error
  what_it_can,    // it is passed over
  only_structure  // so are the demands on strings and numbers, and the counts
};

// The root, and then every subschema that it reaches. None applies itself to the value that it is applied to.
std::deque<Subschema> read_schema(const Json& root, Terms& terms, Strictness strictness);

std::shared_ptr<const Json> parse_schema(std::string_view text, std::string_view source);
// What the keyword `type` allows, if it names one type; otherwise all.
Types declared_types(const Json& schema);
std::string json_string(const std::string& text);
[[noreturn]] void refuse_keyword(const Subschema& schema, std::string_view keyword, std::string_view reason);

}  // namespace caravan::grammar
