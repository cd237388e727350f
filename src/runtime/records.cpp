#include "runtime/records.h"

#include <sstream>

#include "base/error.h"
#include "base/log.h"
#include "base/output_file.h"

namespace caravan {
namespace {

constexpr uint64_t kLongestRecord = uint64_t{64} << 20;

}  // namespace

std::vector<std::string> read_record(const Path& path) {
  std::vector<std::string> lines;
  try {
    std::istringstream text(size_of(path) ? read_file(path, kLongestRecord) : "");
    for (std::string line; std::getline(text, line);) lines.push_back(line);
  } catch (const Error& error) {
    log_detail("{}", error.what());
  }
  return lines;
}

void write_record(const Path& path, std::span<const std::string> lines) {
  std::string text;
  for (const std::string& line : lines) text += line + "\n";
  try {
    replace_file(path, text);
  } catch (const Error& error) {
    log_detail("{}", error.what());
  }
}

}  // namespace caravan
