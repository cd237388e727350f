#include "base/latch.h"

#include <unistd.h>

#include <cassert>
#include <csignal>
#include <tuple>

#include "base/error.h"

namespace caravan {
namespace {

std::atomic<Latch*> termination_latch = nullptr;
struct sigaction earlier_action;

void on_termination(int /*number*/) {
  ::sigaction(SIGTERM, &earlier_action, nullptr);
  if (Latch* latch = termination_latch) latch->set();
}

}  // namespace

Latch::Latch() {
  int ends[2];
  if (::pipe(ends) != 0) fail("cannot make a pipe: {}", last_system_error());
  reader_ = Descriptor(ends[0]);
  writer_ = Descriptor(ends[1]);
}

void Latch::set() {
  if (!is_set_.exchange(true)) std::ignore = ::write(writer_.get(), "!", 1);
}

TerminationCatcher::TerminationCatcher(Latch& latch) {
  assert(termination_latch == nullptr);
  termination_latch = &latch;
  struct sigaction action {};
  action.sa_handler = on_termination;
  action.sa_flags = SA_RESTART;
  ::sigaction(SIGTERM, &action, &earlier_action);
}

TerminationCatcher::~TerminationCatcher() {
  ::sigaction(SIGTERM, &earlier_action, nullptr);
  termination_latch = nullptr;
}

}  // namespace caravan
