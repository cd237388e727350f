#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/file.h"
#include "cluster/digest.h"

namespace caravan {

// The one secret that a cluster's devices share: "caravan1-", 128 random bits and a checksum that catches typing slips.
class ClusterKey {
 public:
  static ClusterKey generate();
  // `source` names the text in errors, which never repeat it.
  static ClusterKey parse(std::string_view text, std::string_view source);

  static Path path();
  static std::optional<ClusterKey> stored();
  // CARAVAN_CLUSTER_KEY, or else the stored one. Throws, saying how to get one, if there is neither.
  static ClusterKey in_use();
  // Readable by this user alone.
  void store() const;

  const std::string& text() const { return text_; }
  // A secret that says nothing of the key, or of those for other purposes.
  Digest derive(std::string_view purpose) const;

 private:
  explicit ClusterKey(std::string text) : text_(std::move(text)) {}

  std::string text_;
};

}  // namespace caravan
