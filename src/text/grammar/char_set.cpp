#include "text/grammar/char_set.h"

#include <algorithm>

namespace caravan::grammar {

CharSet::CharSet(std::vector<Range> ranges) {
  std::ranges::sort(ranges);
  for (const Range allowed : {Range{0, 0xD7FF}, Range{0xE000, kLast}}) {
    for (const Range range : ranges) {
      const Range part = {std::max(range.first, allowed.first), std::min(range.last, allowed.last)};
      if (part.first > part.last) continue;
      if (ranges_.empty() || part.first > ranges_.back().last + 1) ranges_.push_back(part);
      ranges_.back().last = std::max(ranges_.back().last, part.last);
    }
  }
}

CharSet CharSet::operator~() const {
  std::vector<Range> gaps;
  uint32_t next = 0;
  for (const Range range : ranges_) {
    if (range.first > next) gaps.push_back({next, range.first - 1});
    next = range.last + 1;
  }
  gaps.push_back({next, kLast});
  return CharSet(std::move(gaps));
}

CharSet CharSet::operator|(const CharSet& other) const {
  std::vector<Range> both = ranges_;
  both.insert(both.end(), other.ranges_.begin(), other.ranges_.end());
  return CharSet(std::move(both));
}

bool CharSet::covers(Range range) const {
  const auto found = std::ranges::lower_bound(ranges_, range.last, {}, &Range::last);
  return found != ranges_.end() && found->first <= range.first;
}

bool CharSet::touches(Range range) const {
  const auto found = std::ranges::lower_bound(ranges_, range.first, {}, &Range::last);
  return found != ranges_.end() && found->first <= range.last;
}

}  // namespace caravan::grammar
