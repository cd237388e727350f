#include "text/grammar/subschema.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

#include "base/encoding.h"
#include "base/error.h"
#include "text/grammar/limits.h"
#include "text/grammar/regex.h"
#include "text/grammar/scanner.h"
#include "text/grammar/string_formats.h"

namespace caravan::grammar {
namespace {

// `nullable` only allows more, and `discriminator` only helps to choose among the branches of a union.
constexpr std::string_view kAnnotations =
    " $anchor $comment $defs $id $schema contentEncoding contentMediaType contentSchema default definitions deprecated "
    "description discriminator enumDescriptions enumNames example examples externalDocs id markdownDescription name "
    "nullable propertyOrdering readOnly title writeOnly ";

constexpr std::pair<std::string_view, Types> kTypeNames[] = {
    {"null", kNull},     {"boolean", kBoolean}, {"integer", kInteger}, {"number", kNumber},
    {"string", kString}, {"array", kArray},     {"object", kObject}};

bool is_annotation(const std::string& keyword) {
  return keyword.starts_with("x-") ||
         (keyword.find(' ') == std::string::npos && kAnnotations.find(" " + keyword + " ") != std::string_view::npos);
}

const std::string& text_of(const Json& value) {
  if (!value.is_string()) fail("it must be a string");
  return value.get_ref<const std::string&>();
}

const Json::array_t& list_of(const Json& value) {
  if (!value.is_array()) fail("it must be an array");
  return value.get_ref<const Json::array_t&>();
}

const Json::object_t& members_of(const Json& value) {
  if (!value.is_object()) fail("it must be an object");
  return value.get_ref<const Json::object_t&>();
}

std::string number_of(const Json& value) {
  if (!value.is_number() || !std::isfinite(value.get<double>())) fail("it must be a finite number");
  return value.is_number_float() ? decimal_of(value.get<double>()) : dump_json(value);
}

// No reply is as long as the largest count.
uint32_t count_of(const Json& value) {
  const double count = value.is_number() ? value.get<double>() : -1;
  if (!(count >= 0) || count != std::floor(count)) fail("it must be a whole number, 0 or more");
  return static_cast<uint32_t>(std::min<double>(count, kMaxCount));
}

Types type_named(const Json& name) {
  const auto* found = std::ranges::find(kTypeNames, text_of(name), &std::pair<std::string_view, Types>::first);
  if (found != std::end(kTypeNames)) return found->second;
  fail("{} is none of null, boolean, integer, number, string, array and object", printable(dump_json(name)));
}

Value value_of(const Json& value) {
  if (value.is_string()) return {kString, dump_json(value), text_of(value)};
  if (value.is_number()) {
    const std::string decimal = number_of(value);
    return {decimal.find('.') == std::string::npos ? kInteger : kFraction, decimal, decimal};
  }
  return {value.is_null()      ? kNull
          : value.is_boolean() ? kBoolean
          : value.is_array()   ? kArray
                               : kObject,
          dump_json(value)};
}

// One step of a JSON pointer in a URI's fragment.
std::string unescaped(std::string_view step) {
  std::string name;
  for (Scanner scanner = {step}; !scanner.rest.empty();) {
    if (scanner.take("%")) {
      name += static_cast<char>(scanner.number(16, 2).value_or('%'));
    } else if (scanner.take("~1")) {
      name += '/';
    } else {
      unicode::append_character(name, scanner.take("~0") ? '~' : scanner.character());
    }
  }
  return name;
}

class Reader {
 public:
  Reader(const Json& root, Terms& terms, Strictness strictness) : root_(root), terms_(terms), strictness_(strictness) {}

  std::deque<Subschema> read() && {
    if (!root_.is_object() && !root_.is_boolean()) fail("a JSON schema is an object, not {}", root_.type_name());
    reach(root_, "#");
    for (size_t index = 0; index < schemas_.size(); ++index) {
      if (schemas_.size() > kMaxSubschemas) fail("the schema has more than {} parts; split it", kMaxSubschemas);
      fill(schemas_[index], *sources_[index]);
    }
    for (const Subschema& schema : schemas_) check_for_cycles(schema, 0);
    return std::move(schemas_);
  }

 private:
  const Subschema* reach(const Json& source, const std::string& place) {
    if (!source.is_object() && !source.is_boolean() && strictness_ == Strictness::everything) {
      fail("{} must be a schema, which is an object, true or false", printable(place));
    }
    if (schemas_.size() > kMaxSubschemas) return &schemas_.front();  // `read` is about to refuse it
    const Subschema*& schema = reached_[&source];
    if (schema == nullptr) {
      schema = &schemas_.emplace_back(Subschema{printable(place, 200)});
      sources_.push_back(&source);
    }
    return schema;
  }

  Subschemas reach_each(const Json& list, const std::string& place) {
    Subschemas result;
    for (const Json& source : list_of(list))
      result.push_back(reach(source, fmt::format("{}/{}", place, result.size())));
    return result;
  }

  const Json* child(const Json& parent, const std::string& name) {
    terms_.spend(1 + parent.size() / 8);
    if (parent.is_object()) return parent.contains(name) ? &parent[name] : nullptr;
    const std::optional<uint32_t> index = Scanner{name}.number(10, name.size());
    return parent.is_array() && index && *index < parent.size() ? &parent[*index] : nullptr;
  }

  const Subschema* follow(const std::string& reference) {
    if (reference != "#" && !reference.starts_with("#/")) {
      fail("{} is not a place in this schema, such as #/$defs/Name", printable(reference));
    }
    const Json* target = &root_;
    for (Scanner path = {std::string_view(reference).substr(1)}; path.take("/");) {
      const std::string_view step = path.rest.substr(0, path.rest.find('/'));
      path.take(step);
      target = child(*target, unescaped(step));
      if (target == nullptr) fail("there is nothing at {}", printable(reference));
    }
    return reach(*target, reference);
  }

  void fill(Subschema& schema, const Json& source) {
    if (source.is_boolean() && !source.get<bool>()) {
      schema.types = 0;
      schema.has_own_demands = true;
    }
    if (!source.is_object()) return;
    for (const auto& [keyword, value] : members_of(source)) {
      terms_.spend(4);
      if (is_annotation(keyword)) continue;
      try {
        const Keyword entry = {keyword, value, source, schema.place + "/" + keyword};
        if (read_applicator(schema, entry)) continue;
        read_demand(schema, entry);
        schema.has_own_demands = true;
      } catch (const Error& error) {
        if (strictness_ == Strictness::everything) refuse_keyword(schema, keyword, error.what());
      }
    }
  }

  struct Keyword {
    const std::string& name;
    const Json& value;
    const Json& parent;
    std::string place;
  };

  // Each of these returns whether the keyword is one of its own.
  bool read_applicator(Subschema& schema, const Keyword& keyword) {
    if (keyword.name == "$ref") {
      schema.all_of.push_back(follow(text_of(keyword.value)));
    } else if (keyword.name == "allOf") {
      for (const Subschema* part : reach_each(keyword.value, keyword.place)) schema.all_of.push_back(part);
    } else if (keyword.name == "anyOf" || keyword.name == "oneOf") {
      const bool is_exclusive = keyword.name == "oneOf" && strictness_ == Strictness::everything;
      schema.unions.push_back({reach_each(keyword.value, keyword.place), is_exclusive, &schema});
    } else {
      return false;
    }
    return true;
  }

  void read_demand(Subschema& schema, const Keyword& keyword) {
    const Json& value = keyword.value;
    if (keyword.name == "type") {
      Types types = value.is_array() ? 0 : type_named(value);
      for (size_t index = 0; value.is_array() && index < value.size(); ++index) types |= type_named(value[index]);
      schema.types &= types;
    } else if (keyword.name == "const") {
      schema.value_lists.push_back({value_of(value)});
    } else if (keyword.name == "enum") {
      std::vector<Value> values;
      for (const Json& one : list_of(value)) terms_.spend(32 + values.emplace_back(value_of(one)).json.size() / 2);
      schema.value_lists.push_back(std::move(values));
    } else if (keyword.name == "not" && value.is_object() && value.empty()) {
      schema.types = 0;  // zod's way to say never
    } else if (read_for_arrays(schema, keyword)) {
      schema.described |= kArray;
    } else if (read_for_objects(schema, keyword)) {
      schema.described |= kObject;
    } else if (read_for_strings(schema, keyword)) {
      schema.described |= kString;
    } else if (read_for_numbers(schema, keyword)) {
      schema.described |= kNumber;
    } else {
      fail("it is not supported; remove it, and check it after the reply");
    }
  }

  bool read_count(Range& range, const Keyword& keyword, const std::string& noun) const {
    if (strictness_ == Strictness::only_structure) return false;
    if (keyword.name == "min" + noun) {
      range.first = count_of(keyword.value);
    } else if (keyword.name == "max" + noun) {
      range.last = std::min(range.last, count_of(keyword.value));
    } else {
      return false;
    }
    return true;
  }

  bool read_for_arrays(Subschema& schema, const Keyword& keyword) {
    const Json& value = keyword.value;
    if (keyword.name == "prefixItems" || (keyword.name == "items" && value.is_array())) {
      schema.prefix_items = reach_each(value, keyword.place);
    } else if (keyword.name == "items") {
      schema.items = reach(value, keyword.place);
    } else if (keyword.name == "additionalItems") {
      const Json* items = child(keyword.parent, "items");
      if (items != nullptr && items->is_array()) schema.items = reach(value, keyword.place);
    } else if (keyword.name == "uniqueItems") {
      if (!value.is_boolean()) fail("it must be true or false");
      schema.has_unique_items = value.get<bool>() && strictness_ == Strictness::everything;
    } else {
      return read_count(schema.item_count, keyword, "Items");
    }
    return true;
  }

  bool read_for_objects(Subschema& schema, const Keyword& keyword) {
    const Json& value = keyword.value;
    if (keyword.name == "properties") {
      for (const auto& [name, source] : members_of(value)) {
        schema.properties.emplace(name, reach(source, keyword.place + "/" + name));
        schema.names.push_back(name);
      }
      schema.lists_properties = true;
    } else if (keyword.name == "required") {
      terms_.spend(16 * value.size());
      for (const Json& name : list_of(value)) schema.required.push_back(text_of(name));
    } else if (keyword.name == "patternProperties") {
      for (const auto& [pattern, source] : members_of(value)) {
        schema.pattern_properties.push_back({regex_term(terms_, pattern),
                                             regex_term(terms_, pattern, Reading::any_allows),
                                             reach(source, keyword.place + "/" + pattern)});
      }
    } else if (keyword.name == "additionalProperties") {
      schema.additional_properties = reach(value, keyword.place);
    } else if (keyword.name == "propertyNames") {
      schema.property_names = reach(value, keyword.place);
    } else {
      return read_count(schema.property_count, keyword, "Properties");
    }
    return true;
  }

  bool read_for_strings(Subschema& schema, const Keyword& keyword) {
    if (strictness_ == Strictness::only_structure) return false;
    std::string pattern;
    if (keyword.name == "pattern") {
      pattern = text_of(keyword.value);
    } else if (keyword.name == "format") {
      // Pydantic's HttpUrl says no more than "uri".
      const bool prefers_web = strictness_ == Strictness::everything && !keyword.parent.contains("pattern");
      const std::optional<StringFormat> format = string_format(text_of(keyword.value), prefers_web);
      if (!format) fail("{} is not a known format; give a pattern instead", printable(dump_json(keyword.value)));
      pattern = format->pattern;
      schema.length.last = std::min(schema.length.last, format->longest);
    } else {
      return read_count(schema.length, keyword, "Length");
    }
    if (!patterns_.contains(pattern)) patterns_.emplace(pattern, regex_term(terms_, pattern));
    schema.strings = terms_.all_of({schema.strings, patterns_.at(pattern)});
    return true;
  }

  bool read_for_numbers(Subschema& schema, const Keyword& keyword) {
    if (strictness_ == Strictness::only_structure) return false;
    if (keyword.name == "minimum" || keyword.name == "maximum") {
      const bool is_upper = keyword.name == "maximum";
      const Json* flag = child(keyword.parent, is_upper ? "exclusiveMaximum" : "exclusiveMinimum");  // in draft 4
      schema.bounds.push_back({number_of(keyword.value), is_upper, flag && flag->is_boolean() && flag->get<bool>()});
    } else if (keyword.name == "exclusiveMinimum" || keyword.name == "exclusiveMaximum") {
      const bool is_upper = keyword.name == "exclusiveMaximum";
      if (!keyword.value.is_boolean()) schema.bounds.push_back({number_of(keyword.value), is_upper, true});
    } else if (keyword.name == "multipleOf") {
      schema.multiples = multiples_of(terms_, number_of(keyword.value));
    } else {
      return false;
    }
    return true;
  }

  void check_for_cycles(const Subschema& schema, int depth) {
    const auto [entry, is_new] = is_checked_.emplace(&schema, false);
    if (entry->second) return;
    if (!is_new) refuse_keyword(schema, "$ref", "it leads back to itself without passing a property or an item");
    if (depth > kMaxNesting) refuse_keyword(schema, "$ref", fmt::format("more than {} follow in a row", kMaxNesting));
    for (const Subschema* part : schema.all_of) check_for_cycles(*part, depth + 1);
    for (const Union& choice : schema.unions) {
      for (const Subschema* branch : choice.branches) check_for_cycles(*branch, depth + 1);
    }
    entry->second = true;
  }

  const Json& root_;
  Terms& terms_;
  Strictness strictness_;
  std::deque<Subschema> schemas_;
  std::vector<const Json*> sources_;  // of each of them
  std::map<const Json*, const Subschema*> reached_;
  std::map<std::string, Term> patterns_;
  std::map<const Subschema*, bool> is_checked_;
};

}  // namespace

std::deque<Subschema> read_schema(const Json& root, Terms& terms, Strictness strictness) {
  return Reader(root, terms, strictness).read();
}

std::shared_ptr<const Json> parse_schema(std::string_view text, std::string_view source) {
  return std::make_shared<const Json>(parse_json(text, source));
}

Types declared_types(const Json& schema) {
  if (!schema.contains("type") || !schema["type"].is_string()) return kAnyType;
  for (const auto& [name, types] : kTypeNames) {
    if (name == text_of(schema["type"])) return types;
  }
  return kAnyType;
}

std::string json_string(const std::string& text) { return dump_json(text); }

void refuse_keyword(const Subschema& schema, std::string_view keyword, std::string_view reason) {
  fail("the schema's keyword \"{}\" at {} cannot be enforced: {}", printable(keyword), schema.place, reason);
}

}  // namespace caravan::grammar
