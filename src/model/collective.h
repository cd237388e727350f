#pragma once

#include <cstddef>

#include "compute/backend.h"

namespace caravan {

// Sums partial results across the ranks of a stage, in rank order. This base is a rank that is alone.
class Collective {
 public:
  virtual ~Collective() = default;

  // Work that does not touch `partial` may go between the two, another `start` included. `finish` ends the oldest
  // sum, which every rank's buffer then holds.
  virtual void start(Backend& /*backend*/, Buffer& /*partial*/, size_t /*floats*/) {}
  virtual void finish() {}
};

}  // namespace caravan
