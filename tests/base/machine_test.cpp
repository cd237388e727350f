#include "base/machine.h"

#include <sys/resource.h>

#include <cstdlib>
#include <thread>
#include <vector>

#ifdef __linux__
#include <sched.h>
#endif

#include "base/linux_limits.h"
#include "base/scratch.h"

namespace caravan {
namespace {

constexpr uint64_t kGiB = uint64_t{1} << 30;

class FakeLinux : public testing::Test {
 protected:
  FakeLinux() { root_.write("proc/meminfo", "MemTotal: 67108864 kB\nMemFree: 1 kB\nMemAvailable:   33554432 kB\n"); }

  void use_version_2(std::string_view own_path) {
    root_.write("proc/self/cgroup", fmt::format("0::{}\n", own_path));
    root_.write("proc/self/mountinfo",
                "22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n"
                "30 22 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
  }
  void set(const std::string& file, std::string_view text) { root_.write("sys/fs/cgroup/" + file, text); }
  void set(const std::string& file, uint64_t number) { set(file, fmt::format("{}\n", number)); }
  LinuxLimits limits() const { return read_linux_limits(root_.path()); }

  Scratch root_;
};

TEST_F(FakeLinux, WithoutLimitsMemoryIsWhatIsAvailable) {
  EXPECT_EQ(limits().free_bytes, 32 * kGiB);
  use_version_2("/user");
  set("user/cpu.max", "max 100000\n");
  set("user/memory.max", "max\n");
  EXPECT_EQ(limits().quota_cores, std::nullopt);
  EXPECT_EQ(limits().free_bytes, 32 * kGiB);
}

TEST_F(FakeLinux, AQuotaIsRoundedToWholeCores) {
  use_version_2("/");
  for (const auto& [quota, cores] : {std::pair{"400000 100000\n", 4}, {"10000 100000\n", 1}, {"90000 50000\n", 2}}) {
    set("cpu.max", quota);
    EXPECT_EQ(limits().quota_cores, cores);
  }
}

TEST_F(FakeLinux, PageCacheCountsAsFreeButSharedMemoryDoesNot) {
  use_version_2("/");
  set("memory.max", 8 * kGiB);
  set("memory.current", 8 * kGiB);
  set("memory.stat", fmt::format("anon {0}\nfile {1}\nshmem {0}\ninactive_file {2}\nactive_file {3}\n", kGiB, 7 * kGiB,
                                 4 * kGiB, 2 * kGiB));
  EXPECT_EQ(limits().free_bytes, 6 * kGiB);
}

TEST_F(FakeLinux, TheTightestAncestorBinds) {
  use_version_2("/pod/a:b");
  set("pod/cpu.max", "200000 100000\n");
  set("pod/memory.max", 10 * kGiB);
  set("pod/memory.current", 7 * kGiB);
  set("pod/a:b/cpu.max", "800000 100000\n");
  set("pod/a:b/memory.max", 6 * kGiB);
  set("pod/a:b/memory.current", kGiB);
  EXPECT_EQ(limits().quota_cores, 2);
  EXPECT_EQ(limits().free_bytes, 3 * kGiB);
  set("pod/a:b/memory.high", kGiB / 2);
  EXPECT_EQ(limits().free_bytes, 0U);
}

TEST_F(FakeLinux, ReadsVersion1InAContainer) {
  root_.write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/c1\n3:memory:/docker/c1/job\n0::/\n");
  root_.write("proc/self/mountinfo",
              "40 30 0:30 /docker/c1 /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
              "41 30 0:31 /docker/c1 /sys/fs/cgroup/memory ro master:9 - cgroup cgroup rw,memory\n");
  set("cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  set("cpu,cpuacct/cpu.cfs_period_us", 100'000);
  set("memory/memory.limit_in_bytes", "9223372036854771712\n");
  set("memory/job/memory.limit_in_bytes", 4 * kGiB);
  set("memory/job/memory.usage_in_bytes", 3 * kGiB);
  set("memory/job/memory.stat", fmt::format("inactive_file 5\ntotal_inactive_file {0}\ntotal_active_file {0}\n", kGiB));
  EXPECT_EQ(limits().quota_cores, std::nullopt);
  EXPECT_EQ(limits().free_bytes, 3 * kGiB);
  set("cpu,cpuacct/cpu.cfs_quota_us", 300'000);
  EXPECT_EQ(limits().quota_cores, 3);
}

TEST_F(FakeLinux, UnreadableFiguresLimitNothing) {
  use_version_2("/");
  set("cpu.max", "5 0\n");
  set("memory.max", "");
  root_.write("proc/meminfo", "nonsense");
  EXPECT_EQ(limits().quota_cores, std::nullopt);
  EXPECT_EQ(limits().free_bytes, std::nullopt);
}

#ifdef __linux__
// hwloc takes its topology from `variable` while this runs.
Machine probe_with(const char* variable, const std::string& value, const Path& root) {
  setenv(variable, value.c_str(), 1);
  Machine machine = probe_machine(root);
  unsetenv(variable);
  return machine;
}

TEST_F(FakeLinux, AContainerLimitedTo4Of64CpusGets4Threads) {
  use_version_2("/");
  const auto probe = [&] { return probe_with("HWLOC_SYNTHETIC", "pack:2 core:16 pu:2", root_.path()); };
  EXPECT_EQ(probe().usable_cores, 32);
  set("cpu.max", "400000 100000\n");
  EXPECT_EQ(probe().usable_cores, 4);
  EXPECT_EQ(probe().cores.logical, 64);
  set("cpu.max", "4800000 100000\n");
  EXPECT_EQ(probe().usable_cores, 32);
}

// The fast cores have two hardware threads each, and the slow ones one. The pool's tests show that they delay nobody.
TEST_F(FakeLinux, FourFastAndFourSlowCoresGetAThreadEach) {
  const auto object = [](std::string_view type, int index, int cpus, const std::string& inside) {
    return fmt::format(
        R"(<object type="{0}" os_index="{1}" cpuset="{2:#x}" complete_cpuset="{2:#x}" nodeset="0x1" complete_nodeset="0x1">{3}</object>)",
        type, index, cpus, inside);
  };
  std::string parts = object("NUMANode", 0, 0xFFF, "");
  for (int core = 0, cpu = 0; core < 8; ++core) {
    const int count = core < 4 ? 2 : 1;
    std::string threads;
    for (int index = cpu; index < cpu + count; ++index) threads += object("PU", index, 1 << index, "");
    parts += object("Core", core, ((1 << count) - 1) << cpu, threads);
    cpu += count;
  }
  const Path file = root_.write(
      "hybrid.xml", fmt::format("<topology version=\"2.0\">{}</topology>", object("Machine", 0, 0xFFF, parts)));
  const Machine machine = probe_with("HWLOC_XMLFILE", file.string(), root_.path());
  EXPECT_EQ(machine.cores.logical, 12);
  EXPECT_EQ(machine.usable_cores, 8);
}

TEST_F(FakeLinux, ALimitFilledByPageCacheLeavesItsBudget) {
  use_version_2("/");
  set("memory.max", kGiB);
  set("memory.current", kGiB);
  set("memory.stat", fmt::format("inactive_file {}\n", kGiB * 3 / 4));
  const Machine machine = probe_machine(root_.path());
  EXPECT_EQ(machine.memory.cgroup_limit, kGiB);
  EXPECT_EQ(machine.memory.available, 32 * kGiB);
  EXPECT_EQ(machine.memory_budget, kGiB * 3 / 4 - kGiB / 16);
}
#endif

TEST(Machine, HasCoresMemoryAndAName) {
  const Machine machine = probe_machine();
  EXPECT_GE(machine.usable_cores, 1);
  EXPECT_LE(machine.usable_cores, static_cast<int>(std::thread::hardware_concurrency()));
  EXPECT_GT(machine.memory_budget, 0U);
  EXPECT_FALSE(machine.cpu_name.empty());
}

TEST(Machine, PeakResidentMemoryIsInBytes) {
  const std::vector<char> touched(64 << 20, 1);
  EXPECT_GT(peak_resident_bytes(), touched.size());
  EXPECT_LT(peak_resident_bytes(), 16 * kGiB);
}

#ifdef __linux__
// In a child process, so that the limits end with it.
TEST(MachineDeathTest, ObeysAffinityAndTheAddressSpaceLimit) {
  const auto probe_when_limited = [] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    const rlim_t bytes = read_linux_limits("/").mapped_bytes.value() + kGiB / 2;
    const rlimit limit{bytes, bytes};
    if (sched_setaffinity(0, sizeof(one), &one) != 0 || setrlimit(RLIMIT_AS, &limit) != 0) std::_Exit(1);
    const Machine machine = probe_machine();
    fmt::print(stderr, "{} cores, {} MiB", machine.usable_cores, machine.memory_budget >> 20);
    std::_Exit(0);
  };
  EXPECT_EXIT(probe_when_limited(), testing::ExitedWithCode(0), "^1 cores, 4[0-4][0-9] MiB");
}
#endif

}  // namespace
}  // namespace caravan
