#pragma once

namespace caravan::bench {

// Prints, as JSON, how fast these threads can read memory and multiply bytes.
void print_limits(int threads);
// Prints a table of feed-forwards in the shapes of expert models.
void print_expert_shapes(int threads);

}  // namespace caravan::bench
