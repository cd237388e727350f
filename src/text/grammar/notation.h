#pragma once

#include <map>
#include <string>
#include <string_view>

#include "base/json.h"

namespace caravan {

// How a model writes the arguments of a call.
enum class Notation {
  json,
  xml,    // <parameter=KEY>, the value and </parameter>, each on its line; strings are bare, and other values JSON
  gemma,  // JSON with bare keys in alphabetical order, no spaces, and strings between two tags, with no escapes
};

inline constexpr std::string_view kParameterOpen = "<parameter=";
inline constexpr std::string_view kParameterClose = "</parameter>";
inline constexpr std::string_view kGemmaQuote = "<|\"|>";

struct ValueStyle {
  Notation notation = Notation::json;
  std::string quote;  // GBNF for kGemmaQuote
};

// The JSON types that the properties of an object may have, as sets of grammar::Types.
struct PropertyTypes {
  unsigned of(const std::string& name) const { return named.contains(name) ? named.at(name) : others; }

  std::map<std::string, unsigned> named;
  unsigned others = ~0U;
};

// Follows references and unions. Where the schema cannot be read, any type will do.
PropertyTypes property_types(const Json& schema);

namespace grammar {

// The order of Jinja's dictsort.
bool sorts_before(std::string_view one, std::string_view other);
// GBNF for a key, and for the value that a JSON text is, in Gemma's notation.
std::string gemma_key(std::string_view name, const std::string& quote);
std::string gemma_value(std::string_view json, const std::string& quote);

}  // namespace grammar
}  // namespace caravan
