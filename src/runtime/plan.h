#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <span>
#include <string>

#include "base/machine.h"
#include "compute/cache_shape.h"
#include "formats/tensor_source.h"
#include "model/batch.h"
#include "model/mixes.h"
#include "model/spec.h"
#include "runtime/device_choice.h"
#include "runtime/gpu_footprint.h"
#include "runtime/options.h"

namespace caravan {

// What --quantize may ask for, most precise first.
inline constexpr Mix kLoadMixes[] = {Mix::q8_0, Mix::q6_k, Mix::q5_k_m, Mix::q4_k_m, Mix::q4_0};
// Without --context, a model is squeezed down to this context before it is refused.
inline constexpr int kSmallestContext = 512;
// `auto` gives up precision rather than go below this context, and a GPU gives up layers.
inline constexpr int kComfortableContext = 4096;
// A GPU's cache is taken whole at load. Unless the context is asked for, it stays within both of these.
inline constexpr int kLongestGpuContext = 16384;
inline constexpr uint64_t kMostGpuCacheBytes = uint64_t{2} << 30;

// The options, with their words parsed.
struct Wishes {
  // Throws if a value is unknown, or two contradict each other. Needs no model.
  explicit Wishes(LoadOptions given);

  LoadOptions options;
  bool picks_mix = false;  // --quantize auto
  std::optional<Mix> mix;  // --quantize TYPE
  KvType kv = KvType::f16;
  DeviceWish device;
  std::optional<vulkan::Gpu> gpu;  // what that came to; its `free_bytes` are this model's to use

  bool demands_gpu() const { return device.kind == DeviceWish::Kind::vulkan; }
};

// All that the planner knows of a model.
struct ModelFacts {
  ModelSpec spec;
  TensorTable stored;  // the types in its files, by GGUF's names
  bool is_gguf = false;
  std::set<Mix> kept;  // its quantized copies

  // Quantized files run as they are.
  bool can_be_quantized() const;
};

// The most that is resident in the machine's own memory, by use.
struct MemoryParts {
  uint64_t weights = 0;
  uint64_t cache = 0;    // when every page is in use
  uint64_t working = 0;  // a batch's rows, the kernels' scratch, and the buffers that load and quantize
  uint64_t loading = 0;  // those last buffers alone
  uint64_t program = 0;  // with its libraries and the tokenizer
  uint64_t gpu = 0;      // its driver and staging buffers, and all that it holds if it shares this memory
  uint64_t startup = 0;  // all there is while the tokenizer is parsed, before any of the above but the program

  uint64_t total() const { return std::max(weights + cache + working + program + gpu, startup); }
};

// A GPU's part in a plan: the whole model, or the first layers. The CPU then embeds and reads out.
struct GpuPart {
  vulkan::Gpu device;
  int layers = 0;
  GpuFootprint bytes;
  uint64_t budget_bytes = 0;

  bool fits() const { return bytes.is_allowed && bytes.on_device() <= budget_bytes; }
};

enum class Origin {
  files,      // the weights are read as they are stored
  converted,  // quantized while they load
  kept_copy,
  new_copy,
};

// How a model will run. Made before anything is downloaded or loaded.
struct Plan {
  TensorTable tensors;     // in the types they will run in
  std::optional<Mix> mix;  // empty if those are the stored types
  Origin origin = Origin::files;
  std::set<std::string> on_disk;  // the matrices that are read from their file at each use
  KvType kv = KvType::f16;
  int threads = 1;
  Capacity capacity;

  MemoryParts bytes;
  uint64_t budget_bytes = 0;
  std::optional<GpuPart> gpu;
  std::optional<GpuPart> declined_gpu;  // if one was offered and is not used: what a single layer would have taken

  // One that does not fit is the nearest that the wishes allow.
  bool fits() const { return bytes.total() <= budget_bytes && (!gpu || gpu->fits()); }
  uint64_t resident_weight_bytes() const { return bytes.weights + (gpu ? gpu->bytes.weights : 0); }
};

// The plan must have a GPU.
Slice gpu_slice(const ModelSpec& spec, const Plan& plan);
// Empty if the GPU holds the whole model.
std::optional<Slice> cpu_slice(const ModelSpec& spec, const Plan& plan);
// Sets the CPU's cache and all that a GPU takes from the plan's capacity.
void size_caches_and_gpu(const ModelSpec& spec, Plan& plan);

uint64_t memory_budget(const Machine& machine, const LoadOptions& options);

// Whether there is room for a plan's weights and capacity.
using RoomTest = std::function<bool(const Plan&)>;

// A pure function. Throws only as wanted_context does. Without a test, the room is this machine's budget.
Plan make_plan(const ModelFacts& model, const Machine& machine, const Wishes& wishes,
               const RoomTest& has_room = &Plan::fits);

// The context that memory permitting would be used. Throws if it is more than the model was made for.
int wanted_context(const ModelSpec& spec, const LoadOptions& options);
Capacity capacity_for(const ModelSpec& spec, int sequences, int concurrent, bool scoring, int context, int batch);

}  // namespace caravan
