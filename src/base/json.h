#pragma once

// Only declares Json. Source files that use its members include <nlohmann/json.hpp>, which is slow to compile.
#include <nlohmann/json_fwd.hpp>

#include <string>
#include <string_view>

#include "base/file.h"

namespace caravan {

using Json = nlohmann::ordered_json;

// `source` names the text in errors. Nesting is capped.
Json parse_json(std::string_view text, std::string_view source);
// Also takes NaN and Infinity, which Python writes and reads.
Json read_json_file(const Path& path);
// Throws `parse_json`'s error for what the library's parser reports at byte `position` of `text`.
[[noreturn]] void fail_parsing_json(std::string_view text, std::string_view source, size_t position,
                                    std::string_view report);
// Never throws: invalid UTF-8 becomes U+FFFD.
std::string dump_json(const Json& value);

}  // namespace caravan
