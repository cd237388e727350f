#include "base/split_name.h"

#include <fmt/core.h>

#include <charconv>

namespace caravan {

std::optional<SplitName> SplitName::parse(std::string_view name) {
  constexpr std::string_view kForm = "-00000-of-00000.gguf";
  if (name.size() < kForm.size()) return std::nullopt;
  SplitName split{.stem = std::string(name.substr(0, name.size() - kForm.size()))};
  const char* tail = name.data() + split.stem.size();
  std::from_chars(tail + 1, tail + 6, split.number);
  std::from_chars(tail + 10, tail + 15, split.count);
  if (split.number < 1 || split.number > split.count || split.part(split.number) != name) return std::nullopt;
  return split;
}

std::string SplitName::part(int part_number) const {
  return fmt::format("{}-{:05}-of-{:05}.gguf", stem, part_number, count);
}

}  // namespace caravan
