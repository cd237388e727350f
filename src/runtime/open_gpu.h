#pragma once

#include <memory>

#include "vulkan/vulkan_backend.h"

namespace caravan {

// Its compiled shaders are kept under Caravan's home.
std::unique_ptr<vulkan::GpuBackend> open_gpu(const vulkan::Gpu& gpu, const Workload& workload, int threads);

}  // namespace caravan
