#include "runtime/trial_records.h"

#include <fmt/core.h>

#include <algorithm>
#include <sstream>

#include "base/home.h"
#include "cluster/digest.h"
#include "runtime/records.h"

namespace caravan {
namespace {

// The lines are the figures, the fault, and a hash of both.
constexpr size_t kLines = 3;

Path path_of(const std::string& name) { return caravan_home() / "gpu" / "v1" / (name + ".trial"); }

std::string hash_of(std::string_view text) { return to_hex(sha256(std::as_bytes(std::span(text)))).substr(0, 16); }

}  // namespace

Path trial_path(const vulkan::Gpu& gpu) { return path_of(gpu.identity); }

Path trial_path(const std::string& cpu_name, const cpu::Isa& isa, int threads) {
  return path_of(fmt::format("cpu-{}-{}-{}", hash_of(cpu_name), isa.name, threads));
}

TrialRecord read_trial(const Path& path) {
  const std::vector<std::string> lines = read_record(path);
  if (lines.size() != kLines || lines[2] != hash_of(lines[0] + '\n' + lines[1])) return {};
  TrialRecord record{.fault = lines[1]};
  int check = 0;
  Pace pace;
  std::istringstream figures(lines[0]);
  figures >> check >> pace.bytes_per_second >> pace.products_per_second >> record.room_bytes >> record.setbacks >>
      record.setback_time;
  if (!figures) return {};
  record.check = static_cast<TrialRecord::Check>(check);
  if (pace.bytes_per_second > 0 && pace.products_per_second > 0) record.pace = pace;
  return record;
}

void write_trial(const Path& path, const TrialRecord& record) {
  const Pace pace = record.pace.value_or(Pace());
  const std::string figures =
      fmt::format("{} {} {} {} {} {}", static_cast<int>(record.check), pace.bytes_per_second, pace.products_per_second,
                  record.room_bytes, record.setbacks, record.setback_time);
  std::string fault = record.fault;
  std::ranges::replace(fault, '\n', ' ');
  const std::string lines[kLines] = {figures, fault, hash_of(figures + '\n' + fault)};
  write_record(path, lines);
}

}  // namespace caravan
