#include "runtime/device_decision.h"

#include <algorithm>
#include <tuple>

#include "base/error.h"
#include "quant/types.h"

namespace caravan {
namespace {

using vulkan::GpuKind;

// Devices are compared on a chat that reads this many tokens for each that it writes. Writing then takes most of it.
constexpr double kReadPerWritten = 2;
// One unfinished trial may have been the user's Ctrl-C.
constexpr int kSetbacksBeforeRest = 2;
constexpr int kMostDoublings = 5;
constexpr int64_t kSecondsPerDay = int64_t{24} * 60 * 60;

bool is_automatic(const DeviceWish& wish) { return wish.kind == DeviceWish::Kind::automatic; }
bool is_software(const Candidate& candidate) { return candidate.gpu.kind == GpuKind::software; }

// For each weight of a Q4_0 model.
double seconds_for(const Pace& pace) {
  constexpr TypeInfo kType = type_info(WeightType::q4_0);
  return kType.block_bytes / pace.bytes_per_second / kType.block_values + kReadPerWritten / pace.products_per_second;
}

int rest_days(const TrialRecord& record) {
  if (record.setbacks < kSetbacksBeforeRest) return 0;
  return 1 << std::min(record.setbacks - kSetbacksBeforeRest, kMostDoublings);
}

std::string comparison(const Pace& gpu, const Pace& cpu) {
  return fmt::format("{:.2f}x the CPU's speed at decoding, {:.2f}x at prompts",
                     gpu.bytes_per_second / cpu.bytes_per_second, gpu.products_per_second / cpu.products_per_second);
}

std::string trouble_of(const DeviceWish& wish, const Candidate& candidate) {
  const auto& [gpu, record] = candidate;
  if (!gpu.unfit.empty()) return gpu.unfit;
  if (record.check == TrialRecord::Check::failed) {
    return fmt::format("it failed the check against the CPU: {}; another version of its driver may pass", record.fault);
  }
  if (record.fault.empty()) return "";
  if (!is_automatic(wish) || rest_days(record) == 0) return record.fault;
  return fmt::format("{}; after {} such trials the next waits {} day{}, or for --device vulkan:{}", record.fault,
                     record.setbacks, rest_days(record), rest_days(record) == 1 ? "" : "s", gpu.index);
}

std::string verdict_on(const DeviceWish& wish, const Candidate& candidate, const Candidate* winner,
                       const std::optional<Pace>& cpu) {
  if (&candidate == winner) {
    return is_automatic(wish) ? fmt::format("it is the fastest device ({})", comparison(*candidate.record.pace, *cpu))
                              : "it was asked for, and its results match the CPU's";
  }
  if (wish.index && *wish.index != candidate.gpu.index) return "another was asked for";
  if (is_automatic(wish) && is_software(candidate)) return "it is a software rasterizer, not a GPU";
  if (std::string trouble = trouble_of(wish, candidate); !trouble.empty()) return trouble;
  if (!is_automatic(wish)) return is_software(candidate) ? "a real GPU comes before it" : "another GPU comes before it";
  if (!candidate.record.pace || !cpu) return "it has not been timed";
  return fmt::format("it is slower than {} ({})", winner != nullptr ? gpu_text(winner->gpu) : "the CPU",
                     comparison(*candidate.record.pace, *cpu));
}

// A software rasterizer is not worth a word beside a real GPU.
std::string reasons(const DeviceWish& wish, std::span<const GpuVerdict> seen) {
  const auto is_real = [](const GpuVerdict& each) { return each.gpu.kind != GpuKind::software; };
  std::string text;
  for (const GpuVerdict& each : seen) {
    if (wish.index ? *wish.index != each.gpu.index : !is_real(each) && std::ranges::any_of(seen, is_real)) continue;
    text += fmt::format("{}{} is not used: {}", text.empty() ? "" : "; ", gpu_text(each.gpu), each.verdict);
  }
  if (!text.empty()) return text;
  for (const GpuVerdict& each : seen) text += (text.empty() ? "" : ", ") + gpu_text(each.gpu);
  return "there is no such device, only " + text;
}

}  // namespace

std::vector<size_t> contenders(const DeviceWish& wish, std::span<const Candidate> candidates) {
  // Where a real GPU fails, to run on a software one would be to pretend.
  const bool allows_software = !is_automatic(wish) && (wish.index || std::ranges::all_of(candidates, is_software));
  std::vector<size_t> places;
  for (size_t place = 0; place < candidates.size(); ++place) {
    const vulkan::Gpu& gpu = candidates[place].gpu;
    if (!gpu.unfit.empty() || wish.index.value_or(gpu.index) != gpu.index) continue;
    if (allows_software || gpu.kind != GpuKind::software) places.push_back(place);
  }
  const bool all_are_timed =
      std::ranges::all_of(places, [&](size_t place) { return candidates[place].record.pace.has_value(); });
  std::ranges::stable_sort(places, {}, [&](size_t place) {
    const auto& [gpu, record] = candidates[place];
    return std::tuple(all_are_timed ? seconds_for(*record.pace) : 0, gpu.kind, ~gpu.memory_bytes);
  });
  return places;
}

bool is_due(const DeviceWish& wish, const TrialRecord& record, uint64_t room_bytes, int64_t now) {
  if (!is_automatic(wish)) return !record.is_usable();
  if (record.check == TrialRecord::Check::failed) return false;
  // A clock that was set back must not make the rest endless.
  if (now >= record.setback_time && now - record.setback_time < rest_days(record) * kSecondsPerDay) return false;
  return !record.is_usable() || record.wants_timing(room_bytes);
}

DeviceChoice decide(const DeviceWish& wish, std::span<const Candidate> candidates, const std::optional<Pace>& cpu) {
  const Candidate* winner = nullptr;
  std::optional<Pace> best = cpu;
  for (const size_t place : contenders(wish, candidates)) {
    const TrialRecord& record = candidates[place].record;
    if (!record.is_usable()) continue;
    if (is_automatic(wish) ? record.pace && best && seconds_for(*record.pace) < seconds_for(*best)
                           : winner == nullptr) {
      winner = &candidates[place];
      best = record.pace;
    }
  }

  DeviceChoice choice{.cpu_pace = cpu};
  for (const Candidate& candidate : candidates) {
    choice.seen.push_back({candidate.gpu, verdict_on(wish, candidate, winner, cpu)});
    if (&candidate != winner) continue;
    choice.gpu = candidate.gpu;
    if (is_automatic(wish)) choice.reason = choice.seen.back().verdict;
  }
  if (winner == nullptr) choice.reason = decide_without_gpus(wish, reasons(wish, choice.seen)).reason;
  return choice;
}

DeviceChoice decide_without_gpus(const DeviceWish& wish, const std::string& cause) {
  if (is_automatic(wish)) return {.reason = cause};
  fail("--device vulkan{} cannot be used: {}. To run on the CPU, leave --device out, or give --device cpu.",
       wish.index ? fmt::format(":{}", *wish.index) : "", cause);
}

}  // namespace caravan
