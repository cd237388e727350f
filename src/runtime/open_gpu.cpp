#include "runtime/open_gpu.h"

#include "base/home.h"

namespace caravan {

std::unique_ptr<vulkan::GpuBackend> open_gpu(const vulkan::Gpu& gpu, const Workload& workload, int threads) {
  const Path folder = caravan_home() / "gpu" / "v1";
  std::error_code unwritable;  // the shaders are then compiled at every start
  std::filesystem::create_directories(folder, unwritable);
  return vulkan::make_backend(gpu, {workload, threads, folder / (gpu.identity + ".pipelines")});
}

}  // namespace caravan
