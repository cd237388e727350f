#pragma once

#include <cstddef>
#include <cstdint>

namespace caravan {

// docs/limits.md states each of these.
struct HttpLimits {
  size_t head_bytes = size_t{32} << 10;  // the request line and the headers
  size_t header_count = 100;
  size_t body_bytes = size_t{8} << 20;

  double idle_seconds = 120;  // before a request's first byte
  double head_seconds = 10;   // from then to the end of its headers
  double body_seconds = 60;   // from then to the end of its body
  double stall_seconds = 60;  // in which the client takes none of its answer

  int connections = 256;
  int refused_connections = 32;  // further ones, which only get a 429; any more wait to be accepted

  // By BodyCost's estimate. The difference leaves room for small requests beside the largest.
  uint64_t one_request_memory = uint64_t{66} << 20;
  uint64_t all_requests_memory = uint64_t{70} << 20;
  // Beyond that, for answers that are under way, so that a newcomer who fills the memory does not end them.
  uint64_t answers_headroom = uint64_t{4} << 20;
  // The rest is for the connections' stacks and buffers.
  uint64_t reserved_bytes = uint64_t{96} << 20;
};

}  // namespace caravan
