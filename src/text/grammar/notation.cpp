#include "text/grammar/notation.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "text/grammar/gbnf_writer.h"
#include "text/grammar/shapes.h"

namespace caravan {
namespace grammar {
namespace {

std::string gemma_string(std::string_view text, const std::string& quote) {
  if (text.find(kGemmaQuote) != std::string_view::npos) return std::string(kNever);
  return fmt::format("{0} {1} {0}", quote, literal(text));
}

std::string spelled(const Json& value, const std::string& quote) {
  if (value.is_string()) return gemma_string(value.get<std::string>(), quote);
  if (value.is_null()) return R"(("null" | "None"))";
  if (!value.is_structured()) return literal(dump_json(value));
  std::vector<std::string> parts;
  if (value.is_array()) {
    for (const Json& item : value) parts.push_back(spelled(item, quote));
    return fmt::format(R"("[" {} "]")", fmt::join(parts, R"( "," )"));
  }
  for (const auto& item : value.items()) parts.push_back(item.key());
  std::ranges::stable_sort(parts, sorts_before);
  for (std::string& part : parts)
    part = fmt::format(R"({} ":" {})", gemma_key(part, quote), spelled(value.at(part), quote));
  return fmt::format(R"("{{" {} "}}")", fmt::join(parts, R"( "," )"));
}

Types types_of(Shapes& shapes, const Subschemas& schemas) {
  Types types = 0;
  for (const Shape& shape : shapes.of(schemas)) {
    if (!shape.values) {
      types |= shape.written_types();
      continue;
    }
    for (const Value* value : *shape.values) types |= value->type;
  }
  return types;
}

PropertyTypes read_types(const Json& schema) {
  Terms terms;
  const std::deque<Subschema> schemas = read_schema(schema, terms, Strictness::only_structure);
  Shapes shapes(terms);
  PropertyTypes types{.others = 0};
  for (const Shape& shape : shapes.of({&schemas.front()})) {
    for (const std::string& name : shape.names) types.named[name] |= types_of(shapes, shapes.property(shape, name));
    for (const Subschema* part : shape.parts) {
      if (part->additional_properties) types.others |= types_of(shapes, {part->additional_properties});
      for (const PatternProperty& pattern : part->pattern_properties)
        types.others |= types_of(shapes, {pattern.schema});
    }
  }
  if (types.others == 0) types.others = kAnyType;
  return types;
}

}  // namespace

bool sorts_before(std::string_view one, std::string_view other) {
  const auto lower = [](unsigned char byte) { return std::tolower(byte); };
  return std::ranges::lexicographical_compare(one, other, {}, lower, lower);
}

std::string gemma_key(std::string_view name, const std::string& quote) {
  const bool is_bare = name.find_first_not_of(" \t\r\n<}") == 0 && name.find(':') == std::string_view::npos;
  return is_bare ? literal(name) : gemma_string(name, quote);
}

std::string gemma_value(std::string_view json, const std::string& quote) {
  return spelled(parse_json(json, "a listed value"), quote);
}

}  // namespace grammar

PropertyTypes property_types(const Json& schema) {
  try {
    return grammar::read_types(schema);
  } catch (const Error&) {
    return {};
  }
}

}  // namespace caravan
