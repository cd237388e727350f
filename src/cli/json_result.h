#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/json.h"
#include "base/token.h"
#include "runtime/cluster_use.h"

namespace caravan {

// The object that --json prints. It spares each command the JSON library's header, which is slow to compile.
class JsonResult {
 public:
  JsonResult();
  JsonResult(JsonResult&& other) noexcept;
  ~JsonResult();

  void text(const char* key, std::string_view value);
  void count(const char* key, uint64_t value);
  void real(const char* key, double value);
  void flag(const char* key, bool value);
  void texts(const char* key, std::span<const std::string> value);
  void ids(const char* key, std::span<const Token> value);
  // `split` and `nodes`, if there is a cluster.
  void cluster(const std::optional<ClusterUse>& use);
  void object(const char* key, const JsonResult& value);
  void start_list(const char* key);
  // Adds to the list under `key`.
  void append(const char* key, const JsonResult& item);

  void print() const;

 private:
  std::unique_ptr<Json> object_;
};

}  // namespace caravan
