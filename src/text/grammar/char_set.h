#pragma once

#include <compare>
#include <cstdint>
#include <limits>
#include <vector>

namespace caravan::grammar {

// As the most of a repetition.
inline constexpr uint32_t kUnbounded = std::numeric_limits<uint32_t>::max();

// Inclusive.
struct Range {
  uint32_t first = 0;
  uint32_t last = 0;

  auto operator<=>(const Range&) const = default;
};

// A set of Unicode scalar values: surrogates are never in it.
class CharSet {
 public:
  static constexpr uint32_t kLast = 0x10FFFF;

  CharSet() = default;
  // In any order, and they may overlap.
  explicit CharSet(std::vector<Range> ranges);
  CharSet(uint32_t first, uint32_t last) : CharSet(std::vector<Range>{{first, last}}) {}
  static CharSet all() { return {0, kLast}; }

  CharSet operator~() const;
  CharSet operator|(const CharSet& other) const;
  CharSet operator&(const CharSet& other) const { return ~(~*this | ~other); }
  auto operator<=>(const CharSet&) const = default;

  bool empty() const { return ranges_.empty(); }
  bool contains(uint32_t code) const { return covers({code, code}); }
  bool covers(Range range) const;
  bool touches(Range range) const;
  // Ascending, and never adjacent.
  const std::vector<Range>& ranges() const { return ranges_; }

 private:
  std::vector<Range> ranges_;
};

}  // namespace caravan::grammar
