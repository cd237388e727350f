#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"

namespace caravan {

// Many short strings in one buffer.
class StringList {
 public:
  void push_back(std::string_view text);
  void shrink_to_fit();

  size_t size() const { return bounds_.size() - 1; }
  std::string_view operator[](size_t index) const {
    return {bytes_.data() + bounds_[index], bounds_[index + 1] - bounds_[index]};
  }

 private:
  std::string bytes_;
  std::vector<uint32_t> bounds_{0};
};

// Tokens as the model's file spells them, found by id or by spelling.
class Vocabulary {
 public:
  static constexpr int kIdBits = 22;
  static constexpr int kMaxSize = (1 << kIdBits) - 1;

  // In order of id; an unused id is empty. Of equal spellings the first is found.
  explicit Vocabulary(StringList spellings);

  int size() const { return static_cast<int>(spellings_.size()); }
  std::string_view operator[](Token id) const { return spellings_[id]; }
  std::optional<Token> find(std::string_view spelling) const;

 private:
  struct Probe {
    size_t slot;   // holds the spelling, or is the empty one where it belongs
    uint32_t tag;  // hash bits that spare most string comparisons
  };
  Probe probe(std::string_view spelling) const;

  StringList spellings_;
  size_t longest_ = 0;
  std::vector<uint32_t> slots_;  // open addressing: a tag above `id + 1`, or 0 if empty
};

}  // namespace caravan
