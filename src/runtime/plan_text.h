#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/plan.h"

// What `run` and `doctor` both say of a machine and a plan.

namespace caravan {

// "cpu (AMD EPYC, avx512, 2 threads)"
std::string device_text(const Machine& machine, std::string_view isa, int threads, bool from_disk);
// What makes this machine slower than it need be, a sentence each.
std::vector<std::string> slowness_warnings(const Machine& machine, std::string_view isa, int threads);

// The mix, or else the stored type that holds most of the bytes; in lower case.
std::string type_name(const Plan& plan);
// "bf16 quantized to q8_0"
std::string type_text(const ModelFacts& model, const Plan& plan);
// "4096 tokens (memory does not allow all 8192)"
std::string context_text(const ModelSpec& spec, const Plan& plan, const LoadOptions& options);
// For a plan that leaves weights on disk.
std::string from_disk_text(const ModelSpec& spec, const Plan& plan);

uint64_t bytes_on_disk(const Plan& plan);
// The weights that one token reads.
uint64_t bytes_per_token(const ModelSpec& spec, const Plan& plan);

}  // namespace caravan
