#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace caravan {

// "6G", "512MiB", "1.5GB" or plain bytes. K, M, G, T and KiB... are powers of 1024; KB, MB... of 1000.
uint64_t parse_size(std::string_view text);
// "1.83 GiB"
std::string format_size(uint64_t bytes);

}  // namespace caravan
