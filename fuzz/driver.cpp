// libFuzzer's entry points, for the function that CARAVAN_FUZZ_TARGET names.

#include <sys/time.h>

#include <algorithm>
#include <csignal>
#include <cstdint>

#include "base/log.h"
#include "harness.h"
#include "json_mutator.h"
#include "targets.h"

namespace {

// Of the processor, since libFuzzer's own limit goes by the wall, and fires on a busy machine.
constexpr int kMostSeconds = 8;

}  // namespace

extern "C" {

size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);

int LLVMFuzzerInitialize(int* /*count*/, char*** /*arguments*/) {
  caravan::set_verbosity(caravan::Verbosity::quiet);
  std::signal(SIGPROF, [](int) { caravan::fuzz::require(false, "an input takes only seconds"); });
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const itimerval limit{.it_value = {.tv_sec = kMostSeconds}};
  setitimer(ITIMER_PROF, &limit, nullptr);
  caravan::fuzz::CARAVAN_FUZZ_TARGET({reinterpret_cast<const char*>(data), size});
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  std::minstd_rand random(seed);
  std::string text(data, data + size);
  if (random() % 5 < 2 || !caravan::fuzz::mutate_json(text, random) || text.size() > room) {
    return LLVMFuzzerMutate(data, size, room);
  }
  std::ranges::copy(text, data);
  return text.size();
}

}  // extern "C"
