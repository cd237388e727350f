#include "base/size.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/encoding.h"
#include "base/error.h"

namespace caravan {
namespace {

std::optional<double> unit_bytes(std::string_view text) {
  std::string unit = to_lower(text.substr(std::min(text.find_first_not_of(' '), text.size())));
  if (unit.empty() || unit == "b") return 1;
  const size_t step = std::string_view("kmgt").find(unit[0]);
  if (step == std::string_view::npos) return std::nullopt;
  unit.erase(0, 1);
  if (unit.empty() || unit == "i" || unit == "ib") return std::pow(1024.0, step + 1);
  if (unit == "b") return std::pow(1000.0, step + 1);
  return std::nullopt;
}

// Digits with at most one point, times `unit`. strtod would depend on the locale.
std::optional<double> scaled_decimal(std::string_view number, double unit) {
  const auto points = std::count(number.begin(), number.end(), '.');
  if (points > 1 || points == std::ssize(number)) return std::nullopt;
  double digits = 0;
  for (const char digit : number) {
    if (digit != '.') digits = digits * 10 + (digit - '0');
  }
  return digits * unit / std::pow(10.0, points == 0 ? 0 : number.size() - number.find('.') - 1);
}

}  // namespace

uint64_t parse_size(std::string_view text) {
  const std::string_view number = text.substr(0, text.find_first_not_of("0123456789."));
  const auto unit = unit_bytes(text.substr(number.size()));
  const auto bytes = unit ? scaled_decimal(number, *unit) : std::nullopt;
  if (!bytes) fail("'{}' is not a size; write one such as 6G, 512MiB or 1.5GB", printable(text));
  if (!(*bytes < 0x1p63)) fail("the size '{}' is too large", printable(text));
  return static_cast<uint64_t>(*bytes);
}

std::string format_size(uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  double value = static_cast<double>(bytes) / 1024;
  const char* prefix = "KMGTPE";
  for (; value >= 1023.5; value /= 1024) ++prefix;
  const int decimals = value < 9.995 ? 2 : (value < 99.95 ? 1 : 0);
  return fmt::format("{:.{}f} {}iB", value, decimals, *prefix);
}

}  // namespace caravan
