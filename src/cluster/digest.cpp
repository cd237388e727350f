#include "cluster/digest.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include <algorithm>
#include <charconv>

#include "base/error.h"

namespace caravan {
namespace {

unsigned char* raw(Digest& digest) { return reinterpret_cast<unsigned char*>(digest.data()); }

void check_hashing(bool worked) {
  if (!worked) fail("OpenSSL could not compute a hash or draw random bytes; check its configuration");
}

}  // namespace

Digest sha256(std::span<const std::byte> bytes) {
  Digest digest;
  check_hashing(EVP_Digest(bytes.data(), bytes.size(), raw(digest), nullptr, EVP_sha256(), nullptr) == 1);
  return digest;
}

Digest hmac_sha256(std::span<const std::byte> key, std::span<const std::byte> bytes) {
  Digest digest;
  check_hashing(HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
                     reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), raw(digest),
                     nullptr) != nullptr);
  return digest;
}

bool same_digest(const Digest& left, const Digest& right) {
  return CRYPTO_memcmp(left.data(), right.data(), left.size()) == 0;
}

Digest random_digest() {
  Digest digest;
  check_hashing(RAND_bytes(raw(digest), static_cast<int>(digest.size())) == 1);
  return digest;
}

std::string to_hex(std::span<const std::byte> bytes) {
  std::string text;
  for (const std::byte byte : bytes) text += fmt::format("{:02x}", std::to_integer<int>(byte));
  return text;
}

Digest digest_from_hex(std::string_view text) {
  Digest digest{};
  for (size_t index = 0; index < std::min(digest.size(), text.size() / 2); ++index) {
    std::from_chars(text.data() + 2 * index, text.data() + 2 * index + 2, raw(digest)[index], 16);
  }
  return digest;
}

}  // namespace caravan
