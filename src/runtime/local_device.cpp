#include "runtime/local_device.h"

#include <fmt/core.h>

#include "base/size.h"
#include "runtime/plan_text.h"

namespace caravan {
namespace {

std::string why_declined(const Plan& plan) {
  const GpuPart& part = *plan.declined_gpu;
  if (!part.fits()) return why_no_layer_fits(part);
  if (part.device.shares_memory && !plan.on_disk.empty()) {
    return fmt::format("{} adds no memory, and the disk sets the speed", gpu_text(part.device));
  }
  return fmt::format("the memory budget of {} has no room for the {} that {} needs for its driver and buffers",
                     format_size(plan.budget_bytes),
                     format_size(part.bytes.host + (part.device.shares_memory ? part.bytes.working : 0)),
                     gpu_text(part.device));
}

}  // namespace

DeviceChoice choose_local_device(const Wishes& wishes, const Machine& machine, const cpu::Isa& isa, bool surveys) {
  const LoadOptions& options = wishes.options;
  if (options.uses_cluster() && !surveys) return {};  // its root chooses as it gathers the workers
  if (options.gpu_layers == 0) return {.reason = "--gpu-layers is 0"};
  return choose_device(wishes.device, isa, options.threads.value_or(machine.usable_cores),
                       {options.max_memory, surveys});
}

std::string device_text(const Machine& machine, const cpu::Isa& isa, int threads, const DeviceChoice& choice) {
  return choice.gpu ? gpu_text(*choice.gpu) : device_text(machine, isa.name, threads, false);
}

std::string device_text(const Machine& machine, const cpu::Isa& isa, const ModelSpec& spec, const Plan& plan) {
  std::string cpu = device_text(machine, isa.name, plan.threads, !plan.on_disk.empty());
  if (!plan.gpu) return cpu;
  if (!cpu_slice(spec, plan)) return gpu_text(plan.gpu->device);
  return fmt::format("{} for {} of {} layers, the rest on {}", gpu_text(plan.gpu->device), plan.gpu->layers,
                     spec.layers.size(), cpu);
}

std::string device_reason(const DeviceChoice& choice, const ModelSpec& spec, const Plan& plan,
                          const LoadOptions& options) {
  if (plan.declined_gpu) return why_declined(plan);
  if (!plan.gpu || !cpu_slice(spec, plan)) return choice.reason;
  const std::string limit =
      plan.gpu->layers == options.gpu_layers
          ? "--gpu-layers allows no more"
          : fmt::format("no more fit in the {} that the GPU can spare{}", format_size(plan.gpu->budget_bytes),
                        plan.gpu->device.shares_memory ? ", within the memory budget" : "");
  return choice.reason.empty() ? limit : choice.reason + "; " + limit;
}

std::string device_line(const std::string& device, const std::string& reason) {
  return reason.empty() ? device : device + "; " + reason;
}

std::string why_no_layer_fits(const GpuPart& part) {
  const int context = part.bytes.workload.context;
  if (!part.bytes.is_allowed) {
    return fmt::format("{} binds at most {} of a buffer, too little for this model with a context of {} tokens",
                       gpu_text(part.device), format_size(part.device.limits.binding_bytes), context);
  }
  return fmt::format(
      "not one layer fits on {}: with a context of {} tokens it needs {}, and the GPU can spare {} of {}",
      gpu_text(part.device), context, format_size(part.bytes.on_device()), format_size(part.budget_bytes),
      format_size(part.device.memory_bytes));
}

}  // namespace caravan
