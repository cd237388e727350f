#include "base/machine.h"

#include <hwloc.h>
#include <sys/resource.h>
#include <unistd.h>

#ifdef __APPLE__
#include <mach/mach.h>
#include <sys/sysctl.h>
#endif
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include <algorithm>
#include <memory>
#include <thread>

#include "base/linux_limits.h"

namespace caravan {
namespace {

// Left for the rest of the machine, and for what no plan counts: stacks, libraries, the allocator's slack.
constexpr uint64_t kLeastHeadroom = uint64_t{64} << 20;
constexpr uint64_t kMostHeadroom = uint64_t{1} << 30;
constexpr uint64_t kHeadroomDivisor = 16;

using Topology = std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)>;

// Packages, cores and at most the caches: the rest takes time to discover.
Topology load_topology(hwloc_type_filter_e caches) {
  hwloc_topology_t handle = nullptr;
  const bool created = hwloc_topology_init(&handle) == 0;
  Topology topology(created ? handle : nullptr, hwloc_topology_destroy);
  if (!topology) return topology;
  // Cores outside the cgroup's set are counted, though not as allowed.
  hwloc_topology_set_flags(handle, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  // This component moves the thread to every core in turn.
  hwloc_topology_set_components(handle, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
  hwloc_topology_set_all_types_filter(handle, HWLOC_TYPE_FILTER_KEEP_NONE);
  hwloc_topology_set_type_filter(handle, HWLOC_OBJ_PACKAGE, HWLOC_TYPE_FILTER_KEEP_ALL);
  hwloc_topology_set_type_filter(handle, HWLOC_OBJ_CORE, HWLOC_TYPE_FILTER_KEEP_ALL);
  hwloc_topology_set_cache_types_filter(handle, caches);
  if (hwloc_topology_load(handle) != 0) topology.reset();
  return topology;
}

// macOS has no affinity, so there every core is allowed.
CoreCounts count_cores(hwloc_topology_t topology) {
  const std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)> allowed(hwloc_bitmap_alloc(), hwloc_bitmap_free);
  if (hwloc_get_cpubind(topology, allowed.get(), HWLOC_CPUBIND_PROCESS) != 0) hwloc_bitmap_fill(allowed.get());
  hwloc_bitmap_and(allowed.get(), allowed.get(), hwloc_topology_get_allowed_cpuset(topology));
  const int depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE);
  int count = 0;
  hwloc_obj_t core = nullptr;
  while ((core = hwloc_get_next_obj_covering_cpuset_by_depth(topology, allowed.get(), depth, core)) != nullptr) ++count;
  return {hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_PU),
          static_cast<int>(hwloc_get_nbobjs_by_depth(topology, depth)), count};
}

const char* cpu_model(hwloc_topology_t topology) {
  for (hwloc_obj_t part = hwloc_get_obj_by_type(topology, HWLOC_OBJ_PU, 0); part != nullptr; part = part->parent) {
    if (const char* name = hwloc_obj_get_info_by_name(part, "CPUModel")) return name;
  }
  return nullptr;
}

uint64_t installed_bytes() { return static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE); }

#ifdef __APPLE__
// macOS has no cgroups. As in Activity Monitor, all is free but applications' own, wired and compressed pages.
LinuxLimits system_limits(const Path& /*root*/) {
  vm_statistics64_data_t pages{};
  mach_msg_type_number_t count = HOST_VM_INFO64_COUNT;
  const auto info = reinterpret_cast<host_info64_t>(&pages);
  if (host_statistics64(mach_host_self(), HOST_VM_INFO64, info, &count) != KERN_SUCCESS) return {};
  const uint64_t used =
      (uint64_t{pages.internal_page_count} - pages.purgeable_count + pages.wire_count + pages.compressor_page_count) *
      vm_kernel_page_size;
  return {.free_bytes = installed_bytes() - std::min(installed_bytes(), used)};
}
bool is_translated() {
  int translated = 0;
  size_t size = sizeof translated;
  return sysctlbyname("sysctl.proc_translated", &translated, &size, nullptr, 0) == 0 && translated != 0;
}
constexpr uint64_t kMaxRssUnit = 1;
#else
LinuxLimits system_limits(const Path& root) { return read_linux_limits(root); }
bool is_translated() { return false; }
constexpr uint64_t kMaxRssUnit = 1024;
#endif

MemoryFigures memory_figures(const LinuxLimits& limits) {
  MemoryFigures memory{.installed = installed_bytes()};
  memory.free = limits.free_bytes.value_or(memory.installed);
  memory.available = limits.available_bytes.value_or(memory.free);
  if (limits.limit_bytes && *limits.limit_bytes < memory.installed) memory.cgroup_limit = limits.limit_bytes;
  rlimit address_space{};
  if (getrlimit(RLIMIT_AS, &address_space) == 0 && address_space.rlim_cur != RLIM_INFINITY) {
    const uint64_t limit = address_space.rlim_cur;
    memory.address_space_left = limit - std::min(limit, limits.mapped_bytes.value_or(0));
  }
  return memory;
}

}  // namespace

Machine probe_machine(const Path& root) {
  const int logical = static_cast<int>(std::thread::hardware_concurrency());
  Machine machine{.cpu_name = "unknown CPU", .cores = {logical, logical, logical}, .translated = is_translated()};
  if (const Topology topology = load_topology(HWLOC_TYPE_FILTER_KEEP_NONE)) {
    machine.cores = count_cores(topology.get());
    if (const char* name = cpu_model(topology.get())) machine.cpu_name = name;
  }
  const LinuxLimits limits = system_limits(root);
  machine.cores.quota = limits.quota_cores;
  machine.usable_cores =
      std::max(1, std::min(machine.cores.allowed, limits.quota_cores.value_or(machine.cores.allowed)));

  MemoryFigures& memory = machine.memory = memory_figures(limits);
  const uint64_t room = std::min(memory.free, memory.address_space_left.value_or(memory.free));
  memory.headroom = std::min(room, std::clamp(room / kHeadroomDivisor, kLeastHeadroom, kMostHeadroom));
  machine.memory_budget = room - memory.headroom;
  return machine;
}

uint64_t free_memory_bytes() { return system_limits("/").free_bytes.value_or(installed_bytes()); }

uint64_t last_level_cache_bytes() {
  const Topology topology = load_topology(HWLOC_TYPE_FILTER_KEEP_ALL);
  uint64_t bytes = 0;
  for (const hwloc_obj_type_t level : {HWLOC_OBJ_L4CACHE, HWLOC_OBJ_L3CACHE, HWLOC_OBJ_L2CACHE}) {
    if (!topology || bytes > 0) break;
    hwloc_obj_t cache = nullptr;
    while ((cache = hwloc_get_next_obj_by_type(topology.get(), level, cache)) != nullptr)
      bytes += cache->attr->cache.size;
  }
  return bytes;
}

void release_freed_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

uint64_t resident_bytes() {
#ifdef __APPLE__
  mach_task_basic_info_data_t task{};
  mach_msg_type_number_t count = MACH_TASK_BASIC_INFO_COUNT;
  task_info(mach_task_self(), MACH_TASK_BASIC_INFO, reinterpret_cast<task_info_t>(&task), &count);
  return task.resident_size;
#else
  return read_linux_resident_bytes("/").value_or(0);
#endif
}

uint64_t peak_resident_bytes() {
  // On Linux, getrusage also counts the program that started this one.
  if (const auto peak = read_linux_peak_bytes("/")) return *peak;
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<uint64_t>(usage.ru_maxrss) * kMaxRssUnit;
}

}  // namespace caravan
