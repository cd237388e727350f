#include "runtime/own_device.h"

#include <algorithm>

#include "base/log.h"
#include "base/network.h"
#include "base/size.h"
#include "runtime/devices.h"
#include "runtime/footprint.h"
#include "runtime/gpu_footprint.h"
#include "runtime/local_device.h"
#include "runtime/open_gpu.h"
#include "runtime/placement.h"
#include "runtime/plan_text.h"
#include "runtime/prediction.h"
#include "runtime/trial.h"

namespace caravan {
namespace {

// Other programs take and free a GPU's memory while a worker waits, so an older choice is made again.
constexpr double kFreshSeconds = 10;

void expect_room(uint64_t weights, uint64_t budget, std::string_view memory) {
  if (weights <= budget) return;
  fail("it has {} of {} to lend now, and its weights are {}", format_size(budget), memory, format_size(weights));
}

}  // namespace

OwnDevice::OwnDevice(LoadOptions options)
    : options_(std::move(options)),
      isa_(cpu::choose_isa()),
      threads_(options_.threads.value_or(probe_machine().usable_cores)),
      wish_(DeviceWish::parse(options_.device)),
      choice_(chosen()) {}

DeviceFacts OwnDevice::cpu_facts() const {
  const Machine machine = probe_machine();
  return {.name = host_name(),
          .device = device_text(machine, isa_.name, threads_, false),
          .threads = threads_,
          .memory_budget = memory_budget(machine, options_),
          .reason = choice_.reason};
}

DeviceFacts OwnDevice::facts() const {
  DeviceFacts facts = cpu_facts();
  if (!choice_.gpu) return facts;
  const vulkan::Gpu& gpu = *choice_.gpu;
  const auto& [binding_bytes, buffer_bytes, groups, integer_dot] = gpu.limits;
  facts.gpu = {gpu_budget(gpu), gpu.shares_memory, binding_bytes, buffer_bytes, groups, integer_dot};
  if (const std::optional<Pace>& pace = choice_.cpu_pace) {
    facts.gpu->spare_cpu = {facts.device, pace->bytes_per_second, pace->products_per_second};
  }
  facts.device = gpu_text(gpu);
  return facts;
}

DeviceFacts OwnDevice::timed_gpu(const Sample& sample) const {
  DeviceFacts timed = facts();
  const BackendOpener device = gpu_opener(*choice_.gpu, threads_);
  const Pace pace = time_device(device, sample.type, std::min(sample.model_bytes, lent_bytes(timed) / 2));
  timed.bytes_per_second = pace.bytes_per_second;
  timed.products_per_second = pace.products_per_second;
  timed.gpu->round_trip_seconds = time_round_trip(device);
  return timed;
}

DeviceFacts OwnDevice::describe(const Sample& sample) {
  release_freed_memory();
  if (since_choice_.seconds() > kFreshSeconds) {
    choice_ = chosen();
    since_choice_ = {};
  }
  DeviceFacts facts = cpu_facts();
  try {
    if (choice_.gpu) return timed_gpu(sample);
  } catch (const Error& error) {
    if (wish_.kind != DeviceWish::Kind::automatic) throw;
    facts.reason = fmt::format("its GPU failed: {}", error.what());
    facts.device += " in place of a GPU that failed";
    log_info("{} The CPU takes its place.", error.what());
  }
  const Speed speed = measure_speed(sample.type, sample.model_bytes, isa_, threads_, facts.memory_budget);
  facts.bytes_per_second = speed.bytes_per_second;
  facts.products_per_second = speed.products_per_second;
  facts.sustained_share = speed.sustained_share;
  return facts;
}

std::unique_ptr<Backend> OwnDevice::open(const ModelSpec& spec, const Slice& slice, const TensorTable& tensors,
                                         KvType kv, const Capacity& capacity, bool on_gpu) const {
  if (on_gpu) {
    if (!choice_.gpu) fail("it was given work for a GPU, and lends none");
    const GpuFootprint bytes = gpu_footprint(spec, slice, tensors, kv, capacity, choice_.gpu->limits);
    expect_room(bytes.weights, lent_bytes(facts()), "GPU memory");
    return open_gpu(*choice_.gpu, bytes.workload, threads_);
  }
  uint64_t bytes = 0;
  for (const TensorSpec& tensor : tensor_specs(spec)) {
    if (holds(slice, spec, tensor)) bytes += resident_bytes(spec, slice, tensor, tensors.at(tensor.name).type);
  }
  expect_room(bytes, cpu_facts().memory_budget, "memory");
  return open_backend(isa_, threads_, bytes);
}

}  // namespace caravan
