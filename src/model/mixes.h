#pragma once

#include <optional>
#include <string_view>

#include "formats/tensor_source.h"
#include "model/spec.h"

namespace caravan {

// A choice of type for each of a model's tensors, under the name that GGUF files go by.
enum class Mix { q8_0, q6_k, q5_k_m, q4_k_m, q4_0, f16, bf16 };

// In lower case, as the command line spells it.
std::string_view name_of(Mix mix);
// Takes either case.
std::optional<Mix> mix_named(std::string_view name);
// The value of GGUF's general.file_type.
int file_type_of(Mix mix);

// Experts in MXFP4, which no other type would improve. Every mix keeps them.
bool is_trained_quantized(const TensorInfo& info);

// `stored` with the types of the mix. Goes by GGUF's names and by shapes alone, so a new family needs nothing here.
TensorTable in_mix(const ModelSpec& spec, const TensorTable& stored, Mix mix);

}  // namespace caravan
