#include "runtime/plan_text.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/encoding.h"
#include "base/size.h"
#include "model/tensor_totals.h"
#include "model/tensors.h"
#include "runtime/footprint.h"

namespace caravan {
namespace {

std::string main_type_name(const TensorTable& tensors) { return to_lower(type_info(main_type(tensors)).name); }

uint64_t read_per_token(const ModelSpec& spec, const Plan& plan, bool on_disk_alone) {
  uint64_t bytes = 0;
  for (const TensorSpec& tensor : tensor_specs(spec)) {
    if (on_disk_alone && !plan.on_disk.contains(tensor.name)) continue;
    bytes += bytes_per_token(spec, tensor, plan.tensors.at(tensor.name).type);
  }
  return bytes;
}

}  // namespace

std::string device_text(const Machine& machine, std::string_view isa, int threads, bool from_disk) {
  return fmt::format("cpu ({}, {}, {} thread{}){}", machine.cpu_name, isa, threads, threads == 1 ? "" : "s",
                     from_disk ? ", slow: from disk" : "");
}

std::vector<std::string> slowness_warnings(const Machine& machine, std::string_view isa, int threads) {
  std::vector<std::string> warnings;
  if (machine.translated) {
    warnings.emplace_back(
        "This is an x86 build, which Rosetta translates on this Mac, so it is several times slower than it should be. "
        "Build it again in a native terminal (arch -arm64).");
  }
  if (isa == "scalar") {
    warnings.emplace_back("The scalar kernels are a plain reference, and several times slower than the rest.");
  }
  if (const int most = std::min(machine.cores.logical, machine.cores.quota.value_or(INT32_MAX)); threads > most) {
    warnings.push_back(
        fmt::format("--threads {} is more than the {} that can run at once here, which is slower.", threads, most));
  }
  return warnings;
}

std::string type_name(const Plan& plan) {
  return plan.mix ? std::string(name_of(*plan.mix)) : main_type_name(plan.tensors);
}

std::string type_text(const ModelFacts& model, const Plan& plan) {
  if (!plan.mix) return type_name(plan);
  const bool keeps_experts =
      std::ranges::any_of(model.stored, [](const auto& tensor) { return is_trained_quantized(tensor.second); });
  return fmt::format("{}{} quantized to {}{}", main_type_name(model.stored), keeps_experts ? ", with the rest" : "",
                     type_name(plan), plan.origin == Origin::kept_copy ? " (the kept copy)" : "");
}

std::string context_text(const ModelSpec& spec, const Plan& plan, const LoadOptions& options) {
  const int context = plan.capacity.context;
  if (options.context || context == spec.trained_context || context == options.expected_tokens) {
    return fmt::format("{} tokens", context);
  }
  if (plan.gpu && context < usual_context(spec)) {
    return fmt::format(
        "{} tokens (a GPU's cache is taken whole at load, and layers come first; --context allows up to {})", context,
        spec.trained_context);
  }
  return context == usual_context(spec)
             ? fmt::format("{} tokens (--context allows up to {}, with the model's long-range RoPE)", context,
                           spec.trained_context)
             : fmt::format("{} tokens (memory does not allow all {})", context, spec.trained_context);
}

std::string from_disk_text(const ModelSpec& spec, const Plan& plan) {
  return fmt::format("{} of weights stay on disk, and each token reads {} of them", format_size(bytes_on_disk(plan)),
                     format_size(read_per_token(spec, plan, true)));
}

uint64_t bytes_on_disk(const Plan& plan) {
  uint64_t bytes = 0;
  for (const std::string& name : plan.on_disk) bytes += plan.tensors.at(name).bytes();
  return bytes;
}

uint64_t bytes_per_token(const ModelSpec& spec, const Plan& plan) { return read_per_token(spec, plan, false); }

}  // namespace caravan
