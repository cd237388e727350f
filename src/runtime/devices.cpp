#include "runtime/devices.h"

#include "cpu/cpu_backend.h"

namespace caravan {

std::unique_ptr<Backend> open_backend(const cpu::Isa& isa, int threads, size_t weight_bytes) {
  return cpu::make_backend(isa, threads, weight_bytes);
}

std::unique_ptr<Transport> in_use(std::unique_ptr<Transport> transport) { return transport; }

}  // namespace caravan
