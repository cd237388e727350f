#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace caravan {

// The values are GGUF's type numbers.
enum class WeightType : uint32_t {
  f32 = 0,
  f16 = 1,
  q4_0 = 2,
  q4_1 = 3,
  q5_0 = 6,
  q5_1 = 7,
  q8_0 = 8,
  q2_k = 10,
  q3_k = 11,
  q4_k = 12,
  q5_k = 13,
  q6_k = 14,
  iq4_nl = 20,
  iq4_xs = 23,
  bf16 = 30,
  mxfp4 = 39,
};

struct TypeInfo {
  WeightType type;
  std::string_view name;
  int block_values;
  int block_bytes;
};

inline constexpr TypeInfo kWeightTypes[] = {
    {WeightType::f32, "F32", 1, 4},           {WeightType::f16, "F16", 1, 2},
    {WeightType::bf16, "BF16", 1, 2},         {WeightType::q8_0, "Q8_0", 32, 34},
    {WeightType::q4_0, "Q4_0", 32, 18},       {WeightType::q4_1, "Q4_1", 32, 20},
    {WeightType::q5_0, "Q5_0", 32, 22},       {WeightType::q5_1, "Q5_1", 32, 24},
    {WeightType::q2_k, "Q2_K", 256, 84},      {WeightType::q3_k, "Q3_K", 256, 110},
    {WeightType::q4_k, "Q4_K", 256, 144},     {WeightType::q5_k, "Q5_K", 256, 176},
    {WeightType::q6_k, "Q6_K", 256, 210},     {WeightType::iq4_nl, "IQ4_NL", 32, 18},
    {WeightType::iq4_xs, "IQ4_XS", 256, 136}, {WeightType::mxfp4, "MXFP4", 32, 17},
};

constexpr const TypeInfo& type_info(WeightType type) {
  const TypeInfo* info = kWeightTypes;
  while (info->type != type) ++info;
  return *info;
}

constexpr bool is_quantized(WeightType type) { return type_info(type).block_values > 1; }

// `values` is a whole number of blocks.
constexpr size_t row_bytes(WeightType type, int64_t values) {
  const TypeInfo& info = type_info(type);
  return static_cast<size_t>(values / info.block_values) * info.block_bytes;
}

// Empty for a type that Caravan does not run.
std::optional<WeightType> weight_type_from_gguf(uint32_t number);
// Also names the types that Caravan does not run; empty for a number that GGUF does not define.
std::string_view gguf_type_name(uint32_t number);

}  // namespace caravan
