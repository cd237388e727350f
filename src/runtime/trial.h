#pragma once

// Checks and times a device on made-up models, through the real forward pass.

#include <span>
#include <string>

#include "cpu/isa.h"
#include "runtime/device_decision.h"
#include "runtime/made_up_model.h"

namespace caravan {

BackendOpener cpu_opener(const cpu::Isa& isa, int threads);
// Opens the GPU at once, and gives that back end every time: each new one would compile its shaders again.
BackendOpener gpu_opener(const vulkan::Gpu& gpu, int threads);

// The root mean square of the differences over that of `expected`, in the worst row. Infinite for a NaN.
double relative_error(std::span<const float> expected, std::span<const float> found, size_t row_size);

// How the device's logits for weights of this type go wrong, as a clause; empty if they do not.
std::string check_device(const BackendOpener& device, const BackendOpener& reference, WeightType type);

// On at most `most_bytes` of weights of this type or a like one, or a few megabytes, and on less if it is slow.
Pace time_device(const BackendOpener& device, WeightType type, uint64_t most_bytes);
// To hand a row to the device and have it back.
double time_round_trip(const BackendOpener& device);

}  // namespace caravan
