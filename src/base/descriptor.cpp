#include "base/descriptor.h"

#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace caravan {

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

std::string last_system_error() { return std::generic_category().message(errno); }

}  // namespace caravan
