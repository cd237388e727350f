#include "text/jinja/budget.h"

namespace caravan::jinja {
namespace {

thread_local Budget* current_budget = nullptr;

}  // namespace

Budget::Budget(const Limits& limits) : limits_(limits), outer_(current_budget) { current_budget = this; }

Budget::~Budget() { current_budget = outer_; }

void Budget::spend(uint64_t steps) {
  if (steps > limits_.steps - steps_) throw LimitError(fmt::format("rendering takes over {} steps", limits_.steps));
  steps_ += steps;
}

void Budget::check_string_size(size_t bytes) const {
  if (bytes > limits_.string_bytes) {
    throw LimitError(fmt::format("the output or a string is longer than {} bytes", limits_.string_bytes));
  }
}

void Budget::hold(size_t bytes) {
  if (bytes > limits_.memory_bytes - held_) {
    throw LimitError(fmt::format("rendering needs over {} bytes of memory", limits_.memory_bytes));
  }
  held_ += bytes;
}

void spend(uint64_t steps) {
  if (current_budget) current_budget->spend(steps);
}

void spend_on_bytes(size_t bytes) { spend(1 + bytes / 64); }

void check_string_size(size_t bytes) {
  if (current_budget) current_budget->check_string_size(bytes);
}

Reservation::Reservation() : budget_(current_budget) {}

Reservation::~Reservation() {
  if (budget_) budget_->release(bytes_);
}

void Reservation::grow(size_t bytes) {
  if (budget_) budget_->hold(bytes);
  bytes_ += bytes;
}

Descent::Descent(int& depth, int limit, const char* what) : depth_(&depth) {
  check_depth(depth + 1, limit, what);
  ++depth;
}

void check_depth(int depth, int limit, const char* what) {
  if (depth > limit) throw LimitError(fmt::format("{} nest more than {} deep", what, limit));
}

}  // namespace caravan::jinja
