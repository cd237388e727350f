#pragma once

// Every back end and transport that the runtime uses passes through these two. devices.cpp defines nothing else, so a
// benchmark can link its own, and stand for slower devices and links.

#include <memory>

#include "cluster/transport.h"
#include "compute/backend.h"
#include "cpu/isa.h"

namespace caravan {

std::unique_ptr<Backend> open_backend(const cpu::Isa& isa, int threads, size_t weight_bytes = 0);
std::unique_ptr<Transport> in_use(std::unique_ptr<Transport> transport);

}  // namespace caravan
