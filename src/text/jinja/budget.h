#pragma once

#include <cstddef>
#include <cstdint>

#include "base/error.h"

namespace caravan::jinja {

constexpr size_t kMaxSourceBytes = size_t{1} << 20;
// Together the depths keep parsing and rendering within a 512 KiB stack.
constexpr int kMaxSyntaxDepth = 100;
constexpr int kMaxExpressionHeight = 300;
constexpr int kMaxRenderDepth = 400;
constexpr int kMaxValueDepth = 300;

// What one render may use.
struct Limits {
  uint64_t steps = 20'000'000;
  size_t string_bytes = size_t{32} << 20;  // any one string, the output included
  size_t memory_bytes = size_t{128} << 20;
};

class LimitError : public Error {
 public:
  using Error::Error;
};

// While it lives, meters the work of its thread. With none, as while parsing, nothing is metered.
class Budget {
 public:
  explicit Budget(const Limits& limits);
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();

  void spend(uint64_t steps);
  void check_string_size(size_t bytes) const;
  void hold(size_t bytes);
  void release(size_t bytes) { held_ -= bytes; }

 private:
  Limits limits_;
  uint64_t steps_ = 0;
  size_t held_ = 0;
  Budget* outer_;
};

// A step is one node of the template, one element or character visited, or 64 bytes copied or compared.
void spend(uint64_t steps);
void spend_on_bytes(size_t bytes);
void check_string_size(size_t bytes);

// Memory counted against the budget that was current at construction, which must outlive it.
class Reservation {
 public:
  Reservation();
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation();

  void grow(size_t bytes);

 private:
  Budget* budget_;
  size_t bytes_ = 0;
};

// Counts one level of recursion in `depth`.
class Descent {
 public:
  Descent(int& depth, int limit, const char* what);
  Descent(const Descent&) = delete;
  Descent& operator=(const Descent&) = delete;
  ~Descent() { --*depth_; }

 private:
  int* depth_;
};

void check_depth(int depth, int limit, const char* what);

}  // namespace caravan::jinja
