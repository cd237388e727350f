#pragma once

#include "cluster/messages.h"

// Planners, shards and kernels take their numbers on trust, so a member checks those that it is sent. Each of these
// throws, naming the part that is wrong.
namespace caravan {

void check(const Sample& sample);
void check(const DeviceFacts& facts);
void check(const Assignment& assignment);
// `assignment` has been checked.
void check_step(const Assignment& assignment, const Batch& batch, size_t hidden_floats);

}  // namespace caravan
