#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace caravan {

// Bad input or failed I/O. The message is shown to the user as it is: what, why, and what to do.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Error(fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace caravan
