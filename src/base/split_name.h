#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace caravan {

// The name of one file of a split GGUF model: STEM-00002-of-00003.gguf.
struct SplitName {
  std::string stem;
  int number = 1;  // counted from 1
  int count = 1;

  static std::optional<SplitName> parse(std::string_view name);
  std::string part(int part_number) const;
};

}  // namespace caravan
