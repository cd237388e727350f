#include "base/interruption.h"

#include <utility>

namespace caravan {
namespace {

constexpr double kSecondsBetweenChecks = 0.02;

thread_local Interruptible* innermost = nullptr;

}  // namespace

Interruptible::Interruptible(std::function<void()> check)
    : check_(std::move(check)), outer_(std::exchange(innermost, this)) {}

Interruptible::~Interruptible() { innermost = outer_; }

void allow_interruption() {
  if (innermost == nullptr || innermost->since_checked_.seconds() < kSecondsBetweenChecks) return;
  innermost->since_checked_ = {};
  innermost->check_();
}

}  // namespace caravan
