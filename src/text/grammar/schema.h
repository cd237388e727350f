#pragma once

#include <string>
#include <string_view>

#include "base/json.h"

namespace caravan {

// What becomes of a keyword that cannot be enforced.
enum class Unenforced { refuse, ignore };

// GBNF for the JSON texts that `schema` allows. The first rule is `name`, and every other starts with it, so that
// several such sets can share one grammar. Throws, naming the keyword and its place.
std::string schema_to_gbnf(const Json& schema, std::string_view name = "root",
                           Unenforced unenforced = Unenforced::refuse);

}  // namespace caravan
