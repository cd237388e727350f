#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace caravan::vulkan {

// FNV-1a. It notices change and damage, and is no defence against forgery.
inline uint64_t checksum(std::span<const std::byte> bytes, uint64_t sum = 0xCBF29CE484222325) {
  for (const std::byte byte : bytes) sum = (sum ^ static_cast<uint8_t>(byte)) * 0x100000001B3;
  return sum;
}

}  // namespace caravan::vulkan
