#pragma once

#include <string>

#include "runtime/device_choice.h"
#include "runtime/plan.h"

// Which of this machine's devices a model uses, and what `run`, `doctor` and the server say of that.

namespace caravan {

// As choose_device, but it leaves Vulkan alone if other options rule a GPU out.
DeviceChoice choose_local_device(const Wishes& wishes, const Machine& machine, const cpu::Isa& isa,
                                 bool surveys = false);

// With no model: what would compute.
std::string device_text(const Machine& machine, const cpu::Isa& isa, int threads, const DeviceChoice& choice);
// "vulkan:0 (Radeon 780M) for 12 of 16 layers, the rest on cpu (AMD Ryzen 7, avx512, 8 threads)"
std::string device_text(const Machine& machine, const cpu::Isa& isa, const ModelSpec& spec, const Plan& plan);
// Why those devices, and why no more layers; empty if the user settled it all.
std::string device_reason(const DeviceChoice& choice, const ModelSpec& spec, const Plan& plan,
                          const LoadOptions& options);
// "DEVICE; REASON"
std::string device_line(const std::string& device, const std::string& reason);

// A clause, for a part of one layer that does not fit.
std::string why_no_layer_fits(const GpuPart& part);

}  // namespace caravan
