#pragma once

#include <cstddef>

#include "compute/cache_shape.h"

namespace caravan {

// The largest operations that a back end will be given, which size its scratch.
struct Workload {
  int rows = 0;      // the most tokens in a batch
  int width = 0;     // the widest input of a projection
  int channels = 0;  // the widest middle of a feed-forward
  int head_size = 0;
  bool float_weights = false;
  int experts = 0;
  int used_experts = 0;
  int heads = 0;
  int context = 0;
  size_t read_floats = 0;  // the most that one `read` asks for
  int widest_rows = 0;     // of any buffer but the logits
  CacheShape recurrent;    // the largest recurrent layer's, if there is one
};

}  // namespace caravan
