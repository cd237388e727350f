#include "text/vocabulary.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <utility>

#include "base/error.h"
#include "text/tokenizer_limits.h"

namespace caravan {
namespace {

constexpr uint32_t kIdMask = Vocabulary::kMaxSize;

}  // namespace

void StringList::push_back(std::string_view text) {
  if (bytes_.size() + text.size() > INT32_MAX) fail("the tokenizer's vocabulary is over 2 GiB; the file is damaged");
  bytes_ += text;
  bounds_.push_back(static_cast<uint32_t>(bytes_.size()));
}

void StringList::shrink_to_fit() {
  bytes_.shrink_to_fit();
  bounds_.shrink_to_fit();
}

Vocabulary::Vocabulary(StringList spellings) : spellings_(std::move(spellings)) {
  if (spellings_.size() == 0 || spellings_.size() > kMaxSize) {
    fail("the tokenizer has {} tokens; it must have from 1 to {}", spellings_.size(), kMaxSize);
  }
  spellings_.shrink_to_fit();
  slots_.resize(std::bit_ceil(spellings_.size() * 2));
  for (Token id = 0; id < size(); ++id) {
    if (spellings_[id].empty()) continue;
    check_token_size(spellings_[id]);
    longest_ = std::max(longest_, spellings_[id].size());
    const auto [slot, tag] = probe(spellings_[id]);
    if (slots_[slot] == 0) slots_[slot] = tag | static_cast<uint32_t>(id + 1);
  }
}

std::optional<Token> Vocabulary::find(std::string_view spelling) const {
  if (spelling.size() > longest_) return std::nullopt;
  const uint32_t entry = slots_[probe(spelling).slot];
  if (entry == 0) return std::nullopt;
  return static_cast<Token>((entry & kIdMask) - 1);
}

Vocabulary::Probe Vocabulary::probe(std::string_view spelling) const {
  const size_t hash = std::hash<std::string_view>{}(spelling);
  const uint32_t tag = static_cast<uint32_t>(hash) & ~kIdMask;
  const size_t last = slots_.size() - 1;
  for (size_t slot = hash & last;; slot = (slot + 1) & last) {
    const uint32_t entry = slots_[slot];
    if (entry == 0 || ((entry & ~kIdMask) == tag && spellings_[(entry & kIdMask) - 1] == spelling)) return {slot, tag};
  }
}

}  // namespace caravan
