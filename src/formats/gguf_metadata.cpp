#include "base/error.h"
#include "formats/gguf.h"

namespace caravan {
namespace {

// In the order of Metadata::Value's alternatives.
constexpr std::string_view kKinds[] = {"a boolean",        "an integer",         "a real number",
                                       "a string",         "a list of integers", "a list of real numbers",
                                       "a list of strings"};
static_assert(std::size(kKinds) == std::variant_size_v<Metadata::Value>);

template <class Kind>
const Kind* find(const Metadata& metadata, std::string_view key) {
  const auto found = metadata.values.find(key);
  if (found == metadata.values.end()) return nullptr;
  if (const auto* value = std::get_if<Kind>(&found->second)) return value;
  fail("the GGUF key {} holds {}, where {} is needed", key, kKinds[found->second.index()],
       kKinds[Metadata::Value(Kind{}).index()]);
}

template <class Kind>
std::optional<Kind> copy(const Metadata& metadata, std::string_view key) {
  const Kind* value = find<Kind>(metadata, key);
  return value == nullptr ? std::nullopt : std::optional(*value);
}

}  // namespace

std::optional<bool> Metadata::boolean(std::string_view key) const { return copy<bool>(*this, key); }

std::optional<int64_t> Metadata::integer(std::string_view key) const { return copy<int64_t>(*this, key); }

std::optional<double> Metadata::real(std::string_view key) const {
  const auto found = values.find(key);
  if (found != values.end()) {
    if (const auto* whole = std::get_if<int64_t>(&found->second)) return static_cast<double>(*whole);
  }
  return copy<double>(*this, key);
}

std::optional<std::string> Metadata::text(std::string_view key) const { return copy<std::string>(*this, key); }

const std::vector<int64_t>* Metadata::integers(std::string_view key) const {
  return find<std::vector<int64_t>>(*this, key);
}

const std::vector<double>* Metadata::reals(std::string_view key) const { return find<std::vector<double>>(*this, key); }

const std::vector<std::string>* Metadata::texts(std::string_view key) const {
  return find<std::vector<std::string>>(*this, key);
}

}  // namespace caravan
