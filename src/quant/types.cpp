#include "quant/types.h"

#include <utility>

namespace caravan {

std::optional<WeightType> weight_type_from_gguf(uint32_t number) {
  for (const TypeInfo& info : kWeightTypes) {
    if (static_cast<uint32_t>(info.type) == number) return info.type;
  }
  return std::nullopt;
}

std::string_view gguf_type_name(uint32_t number) {
  static constexpr std::pair<uint32_t, std::string_view> kOthers[] = {
      {9, "Q8_1"},   {15, "Q8_K"},  {16, "IQ2_XXS"}, {17, "IQ2_XS"}, {18, "IQ3_XXS"}, {19, "IQ1_S"},
      {21, "IQ3_S"}, {22, "IQ2_S"}, {24, "I8"},      {25, "I16"},    {26, "I32"},     {27, "I64"},
      {28, "F64"},   {29, "IQ1_M"}, {34, "TQ1_0"},   {35, "TQ2_0"},  {40, "NVFP4"},   {41, "Q1_0"},
  };
  if (const auto type = weight_type_from_gguf(number)) return type_info(*type).name;
  for (const auto& [other, name] : kOthers) {
    if (other == number) return name;
  }
  return {};
}

}  // namespace caravan
