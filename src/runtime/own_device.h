#pragma once

#include <memory>

#include "base/stopwatch.h"
#include "cluster/messages.h"
#include "runtime/device_choice.h"
#include "runtime/options.h"

namespace caravan {

// What this machine brings to a cluster, as its root or as a worker: its CPU, or the GPU that --device leads to.
class OwnDevice {
 public:
  // Throws if a GPU was asked for and cannot be used.
  explicit OwnDevice(LoadOptions options);

  int threads() const { return threads_; }
  // With no speeds.
  DeviceFacts facts() const;
  // Timed for about half a second. Under `auto`, a GPU that fails at it gives way to the CPU, until the next call.
  DeviceFacts describe(const Sample& sample);
  // Throws if the memory is no longer there.
  std::unique_ptr<Backend> open(const ModelSpec& spec, const Slice& slice, const TensorTable& tensors, KvType kv,
                                const Capacity& capacity, bool on_gpu) const;

 private:
  DeviceChoice chosen() const { return choose_device(wish_, isa_, threads_, {options_.max_memory}); }
  DeviceFacts cpu_facts() const;
  DeviceFacts timed_gpu(const Sample& sample) const;

  const LoadOptions options_;
  const cpu::Isa isa_;
  const int threads_;
  const DeviceWish wish_;
  DeviceChoice choice_;
  Stopwatch since_choice_;
};

}  // namespace caravan
