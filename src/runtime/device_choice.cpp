#include "runtime/device_choice.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <ctime>
#include <thread>

#include "base/error.h"
#include "base/gpu_presence.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/output_file.h"
#include "base/stopwatch.h"
#include "runtime/device_decision.h"
#include "runtime/trial.h"
#include "runtime/trial_records.h"

namespace caravan {
namespace {

// With one of these, the loader may offer a device that the system does not show.
constexpr const char* kLoaderVariables[] = {"VK_ICD_FILENAMES", "VK_DRIVER_FILES", "VK_ADD_DRIVER_FILES",
                                            "VK_INSTANCE_LAYERS", "VK_LOADER_LAYERS_ENABLE"};
// A software rasterizer takes long over each new shader, and gets only the first two.
constexpr WeightType kCheckedTypes[] = {WeightType::f16, WeightType::q4_0, WeightType::q8_0, WeightType::q4_k,
                                        WeightType::q6_k};
constexpr double kMostWaitSeconds = 45;
constexpr std::chrono::milliseconds kWaitStep{50};

// The back end's messages are sentences.
std::string as_clause(std::string_view message) {
  if (message.ends_with('.')) message.remove_suffix(1);
  return std::string(message);
}

// Two trials at once would slow each other, and each would take the other's for a crash. Empty if the other is stuck.
std::optional<Descriptor> take_turn(const Path& record) {
  struct Taken {};
  for (const Stopwatch waiting; waiting.seconds() < kMostWaitSeconds; std::this_thread::sleep_for(kWaitStep)) {
    try {
      return lock_file(Path(record).replace_extension(".lock"), [] { throw Taken(); });
    } catch (const Taken&) {
      continue;
    } catch (const Error& unwritable) {
      log_info("The GPU's trial will be run at every start, since its result cannot be kept: {}", unwritable.what());
      return Descriptor();
    }
  }
  return std::nullopt;
}

class Trials {
 public:
  Trials(const DeviceWish& wish, const cpu::Isa& isa, int threads, const ChoiceOptions& options)
      : wish_(wish),
        isa_(isa),
        threads_(threads),
        machine_(probe_machine()),
        room_(std::min(kTimedBytes, std::min(machine_.memory_budget, options.max_memory.value_or(UINT64_MAX)) / 4)) {}

  void update(Candidate& candidate) const {
    auto& [gpu, record] = candidate;
    const uint64_t room = std::min(gpu.free_bytes / 2, gpu.shares_memory ? room_ : kTimedBytes);
    if (!is_due(wish_, record, room, std::time(nullptr))) return;
    const Path path = trial_path(gpu);
    const std::optional<Descriptor> turn = take_turn(path);
    record = read_trial(path);
    if (!turn) record.fault = "another program's trial of it has not ended";
    if (!turn || !is_due(wish_, record, room, std::time(nullptr))) return;

    log_info("Trying {} against the CPU, once for this driver.", gpu.name);
    // What stays on disk if the driver takes the program down.
    TrialRecord unfinished = record;
    unfinished.fault = "its last trial crashed, hung or was interrupted";
    if (record.check == TrialRecord::Check::failed) unfinished.fault = record.fault;
    ++unfinished.setbacks;
    unfinished.setback_time = std::time(nullptr);
    write_trial(path, unfinished);
    try {
      write_trial(path, record = tried(gpu, record, room));
    } catch (const vulkan::OutOfMemory& error) {
      write_trial(path, record);
      record = {.fault = "its trial failed: " + as_clause(error.what())};
    } catch (const Error& error) {
      record = unfinished;
      record.check = TrialRecord::Check::none;
      record.fault = "its trial failed: " + as_clause(error.what());
      write_trial(path, record);
    }
    release_freed_memory();
  }

  Pace cpu_pace() const {
    const Path path = trial_path(machine_.cpu_name, isa_, threads_);
    TrialRecord record = read_trial(path);
    if (record.wants_timing(room_)) {
      record = {.pace = time_device(cpu_opener(isa_, threads_), WeightType::q4_0, room_), .room_bytes = room_};
      write_trial(path, record);
      release_freed_memory();
    }
    return *record.pace;
  }

 private:
  TrialRecord tried(const vulkan::Gpu& gpu, const TrialRecord& before, uint64_t room) const {
    const BackendOpener device = gpu_opener(gpu, threads_);
    const size_t types = before.is_usable() ? 0 : gpu.kind == vulkan::GpuKind::software ? 2 : std::size(kCheckedTypes);
    for (const WeightType type : std::span(kCheckedTypes, types)) {
      std::string fault = check_device(device, cpu_opener(isa_, threads_), type);
      if (!fault.empty()) return {.check = TrialRecord::Check::failed, .fault = std::move(fault)};
    }
    if (wish_.kind != DeviceWish::Kind::automatic) return {.check = TrialRecord::Check::passed};
    return {TrialRecord::Check::passed, time_device(device, WeightType::q4_0, room), room};
  }

  const DeviceWish& wish_;
  const cpu::Isa& isa_;
  const int threads_;
  const Machine machine_;
  const uint64_t room_;  // for weights, in the machine's own memory
};

// Drivers pass over a device that they may not open, and say nothing.
std::string hint_for(const GpuPresence& presence) {
  if (!presence.forbidden) return "";
  return fmt::format("; this user may not open {}, so join its group (usually render) and log in again",
                     presence.forbidden->string());
}

}  // namespace

std::string gpu_text(const vulkan::Gpu& gpu) { return fmt::format("vulkan:{} ({})", gpu.index, gpu.name); }

DeviceWish DeviceWish::parse(const std::string& text) {
  constexpr std::string_view kNumbered = "vulkan:";
  if (text == "auto") return {};
  if (text == "cpu") return {Kind::cpu};
  if (text == "vulkan") return {Kind::vulkan};
  if (text.starts_with(kNumbered)) {
    int index = -1;
    const char* const end = text.data() + text.size();
    if (std::from_chars(text.data() + kNumbered.size(), end, index).ptr == end && index >= 0) {
      return {Kind::vulkan, index};
    }
  }
  fail("expected auto, cpu, vulkan or vulkan:N");
}

DeviceChoice choose_device(const DeviceWish& wish, const cpu::Isa& isa, int threads, const ChoiceOptions& options) {
  if (wish.kind == DeviceWish::Kind::cpu) return {};
  const bool is_automatic = wish.kind == DeviceWish::Kind::automatic;
  const GpuPresence presence = probe_gpu_presence();
  // Listing devices loads every driver, and with Mesa's comes LLVM.
  if (is_automatic && !presence.is_possible && !options.surveys &&
      std::ranges::none_of(kLoaderVariables, [](const char* name) { return std::getenv(name) != nullptr; })) {
    return {.reason = "the system shows no GPU"};
  }

  std::vector<Candidate> candidates;
  try {
    for (const vulkan::Gpu& gpu : vulkan::find_gpus()) candidates.push_back({gpu, read_trial(trial_path(gpu))});
  } catch (const Error& error) {
    return decide_without_gpus(wish, error.what() + hint_for(presence));
  }
  const Trials trials(wish, isa, threads, options);
  std::optional<Pace> cpu;
  for (const size_t place : contenders(wish, candidates)) {
    trials.update(candidates[place]);
    if (!candidates[place].record.is_usable()) continue;
    if (!is_automatic) break;
    if (!cpu) cpu = trials.cpu_pace();
  }
  DeviceChoice choice = decide(wish, candidates, cpu);
  if (!choice.gpu || choice.gpu->kind == vulkan::GpuKind::software) {
    if (const std::string hint = hint_for(presence); !hint.empty()) {
      choice.reason += choice.reason.empty() ? hint.substr(2) : hint;
    }
  }
  return choice;
}

}  // namespace caravan
