#include "cluster/key.h"

#include "base/encoding.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/home.h"
#include "base/output_file.h"

namespace caravan {
namespace {

constexpr std::string_view kPrefix = "caravan1-";
constexpr size_t kSecretBytes = 16;
constexpr size_t kChecksumBytes = 3;

std::span<const std::byte> bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

std::string with_checksum(const std::string& body) {
  const Digest digest = sha256(bytes_of(body));
  return body + to_hex(std::span(digest).first(kChecksumBytes));
}

}  // namespace

ClusterKey ClusterKey::generate() {
  const Digest secret = random_digest();
  return ClusterKey(with_checksum(std::string(kPrefix) + to_hex(std::span(secret).first(kSecretBytes))));
}

ClusterKey ClusterKey::parse(std::string_view text, std::string_view source) {
  std::string key = to_lower(text);
  std::erase_if(key, [](char letter) { return letter == ' ' || letter == '\t' || letter == '\r' || letter == '\n'; });
  if (!key.starts_with(kPrefix)) {
    fail("{} is not a cluster key. `caravan cluster init` prints one, which starts with {}", source, kPrefix);
  }
  if (key != with_checksum(key.substr(0, kPrefix.size() + 2 * kSecretBytes))) {
    fail("{} is a cluster key with a character wrong, missing or added. Copy it again from `caravan cluster init`.",
         source);
  }
  return ClusterKey(std::move(key));
}

Path ClusterKey::path() { return caravan_home() / "cluster" / "key"; }

std::optional<ClusterKey> ClusterKey::stored() {
  if (!is_present(path())) return std::nullopt;
  return parse(read_text_file(path(), 1 << 12), path().string());
}

ClusterKey ClusterKey::in_use() {
  constexpr const char* kVariable = "CARAVAN_CLUSTER_KEY";
  if (const std::string text = variable({kVariable}); !text.empty()) return parse(text, kVariable);
  if (std::optional<ClusterKey> key = stored()) return std::move(*key);
  fail(
      "This device has no cluster key. Run `caravan cluster init` on one device, and `caravan cluster join KEY` on "
      "each other one.");
}

void ClusterKey::store() const {
  namespace fs = std::filesystem;
  // The folder is closed first, so that the file is never open to others. Some file systems have no permissions.
  create_folders(path().parent_path());
  std::error_code ignored;
  fs::permissions(path().parent_path(), fs::perms::owner_all, ignored);
  replace_file(path(), text_ + "\n");
  fs::permissions(path(), fs::perms::owner_read | fs::perms::owner_write, ignored);
}

Digest ClusterKey::derive(std::string_view purpose) const { return hmac_sha256(bytes_of(text_), bytes_of(purpose)); }

}  // namespace caravan
