#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "model/family.h"

namespace caravan {

// An object in config.json, which must outlive this. An absent key takes the family's default, and else the caller's;
// a null takes the caller's. Every getter throws, naming the key, if it holds the wrong kind of value or none.
class Config {
 public:
  Config(const Json& object, const char* name, const Family* family = nullptr);
  // One that owns its object.
  static Config parsed(std::string_view text);

  std::vector<std::string> keys() const;
  bool has(const char* key) const { return find(key) != nullptr; }
  // Whether the family reads this optional key.
  bool reads(const char* key) const { return family_ != nullptr && family_->setting(key) != nullptr; }
  // Empty if it is absent, null or has no keys.
  std::optional<Config> object(const char* key, const Family* family = nullptr) const;

  int64_t integer(const char* key, std::optional<int64_t> fallback = {}) const;
  int size(const char* key, int most, std::optional<int64_t> fallback = {}) const;
  double number(const char* key, std::optional<double> fallback = {}) const;
  bool flag(const char* key, bool fallback = false) const;
  std::string text(const char* key, std::optional<std::string> fallback = {}) const;
  std::vector<float> numbers(const char* key) const;
  std::vector<std::string> texts(const char* key) const;

  // The same for an optional key: `otherwise` if the family does not read it.
  double setting(const char* key, double otherwise) const { return reads(key) ? number(key, otherwise) : otherwise; }
  bool switch_is_on(const char* key, bool otherwise = false) const { return reads(key) ? flag(key) : otherwise; }

 private:
  using KindTest = bool (*)(const Json&);

  const Json* find(const char* key) const;
  template <class T>
  T get(const char* key, std::optional<T> fallback, KindTest is_kind, const char* kind) const;

  const Json* object_;
  const Family* family_;
  std::shared_ptr<const Json> owned_;
};

}  // namespace caravan
