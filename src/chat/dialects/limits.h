#pragma once

#include <cstddef>

#include "chat/limits.h"

// What one request may ask for, so that none takes much memory. docs/limits.md states them.
namespace caravan::dialects {

inline constexpr size_t kMostJsonValues = 200'000;
inline constexpr int kMostChoices = 16;
inline constexpr size_t kMostCompletions = 128;  // prompts times choices
inline constexpr size_t kMostConstrained = 8;    // the same under a constraint, of which each has megabytes
inline constexpr size_t kMostEmbeddings = 1024;
inline constexpr size_t kMostBatchTokens = 300'000;  // of several prompts together
inline constexpr size_t kMostScores = 200'000;       // log-probabilities that are held at once
inline constexpr size_t kMostBiases = 4096;
inline constexpr size_t kMostTokenizedBytes = size_t{1} << 20;  // of a text that is tokenized whatever the context
inline constexpr size_t kMostPieceBytes = size_t{128} << 10;    // of one whose pieces are listed

}  // namespace caravan::dialects
