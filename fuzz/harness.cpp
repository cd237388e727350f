#include "harness.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

namespace caravan::fuzz {
namespace {

constexpr size_t kMostFiles = 8;
constexpr size_t kLongestName = 60;
constexpr uint64_t kZeroBytes = uint64_t{4} << 20;

void write_file(const Path& folder, std::string_view part) {
  std::string_view name = part.substr(0, part.find('\n'));
  const std::string_view bytes = part.substr(std::min(name.size() + 1, part.size()));
  const bool has_length = name.ends_with('#');
  const bool has_zeros = has_length || name.ends_with('+');
  name.remove_suffix(has_zeros ? 1 : 0);
  if (name.size() > kLongestName || !stays_inside(name)) return;

  const Path path = folder / name;
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  const uint64_t length = bytes.size();
  std::ofstream(path, std::ios::binary) << std::string_view(reinterpret_cast<const char*>(&length), has_length ? 8 : 0)
                                        << bytes;
  if (has_zeros) std::filesystem::resize_file(path, length + kZeroBytes, ignored);
}

}  // namespace

void require(bool holds, std::string_view promise) {
  if (holds) return;
  fmt::print(stderr, "ERROR: broken promise: {}\n", promise);
  std::abort();
}

std::vector<std::string_view> parts_of(std::string_view input) {
  std::vector<std::string_view> parts;
  for (size_t end = 0; end != std::string_view::npos;) {
    end = input.find(kSeparator);
    parts.push_back(input.substr(0, end));
    if (end != std::string_view::npos) input.remove_prefix(end + kSeparator.size());
  }
  return parts;
}

size_t take_choice(std::string_view& input, size_t count) {
  if (input.empty()) return 0;
  const auto choice = static_cast<uint8_t>(input.front() - '0');
  input.remove_prefix(1);
  return choice % count;
}

// Readers look in the folder above a model's too, so that is ours as well.
Folder::Folder(std::string_view input)
    : path_(std::filesystem::temp_directory_path() / fmt::format("caravan-fuzz-{}", getpid()) / "model") {
  std::filesystem::create_directories(path_);
  const std::vector<std::string_view> parts = parts_of(input);
  for (size_t index = 0; index < std::min(parts.size(), kMostFiles); ++index) write_file(path_, parts[index]);
}

Folder::~Folder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_.parent_path(), ignored);
}

}  // namespace caravan::fuzz
