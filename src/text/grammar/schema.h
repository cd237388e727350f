#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/json.h"
#include "text/grammar/notation.h"

namespace caravan {

// What becomes of a keyword that cannot be enforced. With `ignore` nothing is refused: of a schema that is too large or
// that nothing fits, less is enforced, down to its type alone.
enum class Unenforced { refuse, ignore };

// GBNF for the JSON texts that `schema` allows. The first rule is `name`, and every other starts with it, so that
// several such sets can share one grammar. Throws, naming the keyword and its place.
// In the XML notation the schema must be an object's.
std::string schema_to_gbnf(const Json& schema, std::string_view name = "root",
                           Unenforced unenforced = Unenforced::refuse, const ValueStyle& style = {});

// Throws, naming the file, unless it holds a schema that can be enforced in full.
std::shared_ptr<const Json> read_schema_file(const Path& path);

}  // namespace caravan
