#pragma once

// What trials found, under caravan_home(). A record that is missing or damaged reads as a new one.

#include <string>

#include "base/file.h"
#include "runtime/device_decision.h"

namespace caravan {

Path trial_path(const vulkan::Gpu& gpu);
Path trial_path(const std::string& cpu_name, const cpu::Isa& isa, int threads);

TrialRecord read_trial(const Path& path);
void write_trial(const Path& path, const TrialRecord& record);

}  // namespace caravan
