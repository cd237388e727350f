#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace caravan {

using Digest = std::array<std::byte, 32>;

Digest sha256(std::span<const std::byte> bytes);
Digest hmac_sha256(std::span<const std::byte> key, std::span<const std::byte> bytes);
// Takes the same time wherever the two differ.
bool same_digest(const Digest& left, const Digest& right);
// From the system's source of secrets.
Digest random_digest();
std::string to_hex(std::span<const std::byte> bytes);
// What is missing or not a digit counts as zero.
Digest digest_from_hex(std::string_view text);

}  // namespace caravan
