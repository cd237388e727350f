#include "runtime/local_pipeline.h"

#include "model/forward.h"
#include "runtime/devices.h"
#include "runtime/open_gpu.h"

namespace caravan {
namespace {

// A device that cannot run this model shows it now, while the CPU can still take over. No sequence owns a page yet.
void take_first_step(Shard& shard, const Capacity& capacity) {
  const Batch batch{{0},
                    {{.rows = 1, .readout_rows = 1, .pages = std::vector(capacity.pages.size(), PageTable{0})}},
                    {},
                    shard.spec.is_encoder};
  Buffer& hidden = *shard.lanes[0].hidden;
  shard.take_over(std::vector<float>(Shard::handed_floats(shard.spec)));
  Collective alone;
  forward(shard, batch, alone);
  shard.backend.read(hidden, 0);
}

}  // namespace

GpuFailure::GpuFailure(const Error& cause)
    : Error(cause), lacks_memory_(dynamic_cast<const vulkan::OutOfMemory*>(&cause) != nullptr) {}

std::string GpuFailure::advice() const {
  return fmt::format("{} {}, or use --device cpu.", what(),
                     lacks_memory_ ? "Close other programs that use it, lower --gpu-layers or --context"
                                   : "Try again; if it recurs, lower --batch, update the driver");
}

LocalPipeline::LocalPipeline(const ModelSpec& spec, const Plan& plan, const cpu::Isa& isa,
                             std::unique_ptr<TensorSource> weights)
    : weights_(std::move(weights)) {
  if (plan.gpu) load_gpu(spec, plan);
  if (const std::optional<Slice> slice = cpu_slice(spec, plan)) {
    cpu_.backend = open_backend(isa, plan.threads, plan.bytes.weights);
    cpu_.shard.emplace(*cpu_.backend, spec, *slice, CutWeights(*weights_, spec, *slice), plan.kv, plan.capacity,
                       plan.on_disk);
    executor_.emplace(*cpu_.shard, gpu_.shard ? &*gpu_.shard : nullptr);
  } else {
    executor_.emplace(*gpu_.shard);
  }
  if (plan.on_disk.empty()) weights_.reset();
}

void LocalPipeline::load_gpu(const ModelSpec& spec, const Plan& plan) {
  const Slice slice = gpu_slice(spec, plan);
  try {
    gpu_.backend = open_gpu(plan.gpu->device, plan.gpu->bytes.workload, plan.threads);
    gpu_.shard.emplace(*gpu_.backend, spec, slice, CutWeights(*weights_, spec, slice), plan.kv, plan.capacity);
    take_first_step(*gpu_.shard, plan.capacity);
  } catch (const Error& error) {
    throw GpuFailure(error);
  }
}

void LocalPipeline::give_up(const Error& error) {
  is_broken_ = true;
  throw Error(GpuFailure(error).advice());
}

void LocalPipeline::submit(const Batch& batch) {
  try {
    executor_->submit(batch);
  } catch (const Error& error) {
    if (!gpu_.shard) throw;
    give_up(error);
  }
}

std::span<float> LocalPipeline::next() {
  try {
    return executor_->next();
  } catch (const Error& error) {
    if (!gpu_.shard) throw;
    give_up(error);
  }
}

}  // namespace caravan
