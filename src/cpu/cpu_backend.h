#pragma once

#include <cstddef>
#include <memory>

#include "compute/backend.h"
#include "compute/workload.h"
#include "cpu/isa.h"

namespace caravan::cpu {

// Matrices keep their memory until the back end goes. They are read faster if `weight_bytes` covers them all.
std::unique_ptr<Backend> make_backend(const Isa& isa, int threads, size_t weight_bytes = 0);

// What the planner needs to know about a back end's own memory.
size_t scratch_bytes(const Workload& workload, int threads);
size_t matrix_bytes(const MatrixShape& shape);
// Streamed matrices share their scratch, so only the largest of these counts.
size_t streaming_bytes(const MatrixShape& shape, int threads);

}  // namespace caravan::cpu
