#include "base/linux_limits.h"

#include <algorithm>
#include <charconv>
#include <limits>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace caravan {
namespace {

// Most of these files exist only under one cgroup version or controller.
std::string read_if_present(const Path& path) {
  if (!is_present(path)) return {};
  try {
    return read_file(path, 16 << 20);
  } catch (const Error&) {
    return {};
  }
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    parts.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return parts;
}

bool lists(std::string_view comma_separated, std::string_view item) {
  const auto items = split(comma_separated, ',');
  return std::find(items.begin(), items.end(), item) != items.end();
}

// Empty for "max" and "-1", which both mean no limit.
std::optional<uint64_t> leading_number(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  uint64_t number = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc()) return std::nullopt;
  return number;
}

std::optional<uint64_t> number_in(const Path& path) { return leading_number(read_if_present(path)); }

// The number on the line that starts with `label`.
std::optional<uint64_t> field(std::string_view text, std::string_view label) {
  for (const std::string_view line : split(text, '\n')) {
    if (line.starts_with(label)) return leading_number(line.substr(label.size()));
  }
  return std::nullopt;
}

template <class Number>
void lower(std::optional<Number>& least, std::optional<Number> candidate) {
  if (candidate && (!least || *candidate < *least)) least = candidate;
}

// Finds the folders of the process's cgroups. A limit on any ancestor binds too.
class Cgroups {
 public:
  explicit Cgroups(const Path& root)
      : root_(root),
        memberships_(read_if_present(root / "proc/self/cgroup")),
        mounts_(read_if_present(root / "proc/self/mountinfo")) {}

  // From the top of the mount down to the process's own. Version 2 has one hierarchy, whose `controller` is "".
  std::vector<Path> folders(std::string_view controller) const {
    const auto own = own_path(controller);
    if (!own) return {};
    std::vector<Path> found;
    for (const std::string_view line : split(mounts_, '\n')) {
      // ID PARENT DEVICE TOP MOUNT_POINT OPTIONS... - TYPE SOURCE CONTROLLERS
      const auto words = split(line, ' ');
      if (words.size() < 10 || words[words.size() - 3] != (controller.empty() ? "cgroup2" : "cgroup")) continue;
      if (!controller.empty() && !lists(words.back(), controller)) continue;
      found.push_back(root_ / Path(words[4]).relative_path());
      // A container sees only its own part of the hierarchy, mounted as the top.
      for (const Path& step : own->lexically_relative(words[3])) {
        if (step == "..") break;
        if (step != ".") found.push_back(found.back() / step);
      }
    }
    return found;
  }

 private:
  std::optional<Path> own_path(std::string_view controller) const {
    for (const std::string_view line : split(memberships_, '\n')) {
      // ID:CONTROLLERS:PATH, and the path may hold colons.
      const auto parts = split(line, ':');
      if (parts.size() >= 3 && lists(parts[1], controller)) return line.substr(parts[0].size() + parts[1].size() + 2);
    }
    return std::nullopt;
  }

  Path root_;
  std::string memberships_;
  std::string mounts_;
};

std::optional<int> whole_cores(std::optional<uint64_t> quota, std::optional<uint64_t> period) {
  if (!quota || period.value_or(0) == 0) return std::nullopt;
  return static_cast<int>(std::clamp<uint64_t>((*quota + *period / 2) / *period, 1, std::numeric_limits<int>::max()));
}

// The kernel drops cached file pages before it enforces a limit, so they count as room.
std::optional<uint64_t> room_under(std::optional<uint64_t> limit, const Path& usage_file, const std::string& prefix) {
  if (!limit) return std::nullopt;
  const std::string statistics = read_if_present(usage_file.parent_path() / "memory.stat");
  const uint64_t cached =
      field(statistics, prefix + "active_file ").value_or(0) + field(statistics, prefix + "inactive_file ").value_or(0);
  const uint64_t usage = number_in(usage_file).value_or(0);
  return *limit - std::min(*limit, usage - std::min(usage, cached));
}

std::optional<uint64_t> kibibytes_in(const Path& path, std::string_view label) {
  const auto kibibytes = field(read_if_present(path), label);
  return kibibytes ? std::optional(*kibibytes * 1024) : std::nullopt;
}

}  // namespace

LinuxLimits read_linux_limits(const Path& root) {
  LinuxLimits limits{.free_bytes = kibibytes_in(root / "proc/meminfo", "MemAvailable:"),
                     .mapped_bytes = kibibytes_in(root / "proc/self/status", "VmSize:")};
  limits.available_bytes = limits.free_bytes;
  const Cgroups cgroups(root);
  for (const Path& folder : cgroups.folders("")) {
    const std::string cpu = read_if_present(folder / "cpu.max");  // "QUOTA PERIOD"
    lower(limits.quota_cores, whole_cores(leading_number(cpu), leading_number(split(cpu, ' ').back())));
    // Above memory.high a process is not killed, but is slowed to a crawl.
    auto limit = number_in(folder / "memory.max");
    lower(limit, number_in(folder / "memory.high"));
    lower(limits.limit_bytes, limit);
    lower(limits.free_bytes, room_under(limit, folder / "memory.current", ""));
  }
  for (const Path& folder : cgroups.folders("cpu")) {
    lower(limits.quota_cores,
          whole_cores(number_in(folder / "cpu.cfs_quota_us"), number_in(folder / "cpu.cfs_period_us")));
  }
  for (const Path& folder : cgroups.folders("memory")) {
    const auto limit = number_in(folder / "memory.limit_in_bytes");
    lower(limits.limit_bytes, limit);
    lower(limits.free_bytes, room_under(limit, folder / "memory.usage_in_bytes", "total_"));
  }
  return limits;
}

std::optional<uint64_t> read_linux_resident_bytes(const Path& root) {
  return kibibytes_in(root / "proc/self/status", "VmRSS:");
}

std::optional<uint64_t> read_linux_peak_bytes(const Path& root) {
  return kibibytes_in(root / "proc/self/status", "VmHWM:");
}

}  // namespace caravan
