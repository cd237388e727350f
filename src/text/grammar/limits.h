#pragma once

#include <cstddef>
#include <cstdint>

// What one grammar, schema or matcher may take. docs/limits.md states each.
namespace caravan::grammar {

inline constexpr size_t kMaxSourceBytes = size_t{2} << 20;
inline constexpr size_t kMaxNodes = 250'000;
inline constexpr size_t kMaxTokenRanges = 4096;
inline constexpr uint32_t kMaxCount = 1'000'000'000;
inline constexpr int kMaxNesting = 100;

// A matcher forgets what it has worked out each time that grows by the first size. It gives up if it must keep as much,
// or if one step takes it to the second.
inline constexpr size_t kTidyBytes = size_t{1} << 20;
inline constexpr size_t kMaxMatcherBytes = size_t{4} << 20;
// For one mask or token. A unit is about one look at one item.
inline constexpr size_t kMaxStepWork = 8'000'000;

inline constexpr size_t kMaxFileBytes = size_t{8} << 20;
inline constexpr size_t kMaxSubschemas = 20'000;
inline constexpr size_t kMaxAlternatives = 1024;
inline constexpr size_t kMaxPatternBytes = 4096;
inline constexpr size_t kMaxPatternStates = 12'000;
inline constexpr size_t kMaxTerms = 100'000;
inline constexpr size_t kMaxSchemaWork = 5'000'000;

}  // namespace caravan::grammar
