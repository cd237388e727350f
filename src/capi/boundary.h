// What crosses from C++ to C: errors as values, and memory that caravan_free releases.
#pragma once

#include <caravan.h>

#include <cstdlib>
#include <cstring>
#include <exception>
#include <new>
#include <span>
#include <stdexcept>
#include <string_view>

#include "base/error.h"

namespace caravan::capi {

// These two are no Errors, so that code which tries another way after an Error lets them pass.
class Cancelled : public std::exception {
 public:
  const char* what() const noexcept override { return "the call was cancelled"; }
};

class LoadFailure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Of the exception being handled.
caravan_error* current_error() noexcept;
void release(void* memory) noexcept;

template <class Work>
caravan_error* guarded(const Work& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (...) {
    return current_error();
  }
}

template <class T>
T& required(T* pointer, std::string_view name) {
  if (pointer == nullptr) fail("the argument `{}` is NULL", name);
  return *pointer;
}

// A place for a result, cleared.
template <class T>
T& result(T* pointer, std::string_view name) {
  return required(pointer, name) = T{};
}

// Throws unless it is UTF-8.
std::string_view checked_text(std::string_view text, std::string_view name);

// With a zero after the last value.
template <class T>
T* copy_out(std::span<const T> values) {
  auto* copy = static_cast<T*>(std::calloc(values.size() + 1, sizeof(T)));
  if (copy == nullptr) throw std::bad_alloc();
  if (!values.empty()) std::memcpy(copy, values.data(), values.size_bytes());
  return copy;
}

struct GoOn {
  caravan_go_on ask;
  void* user;

  // Throws Cancelled.
  void operator()() const {
    if (ask != nullptr && ask(user) == 0) throw Cancelled();
  }
};

}  // namespace caravan::capi
