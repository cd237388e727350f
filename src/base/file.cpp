#include "base/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/encoding.h"
#include "base/error.h"
#include "base/size.h"

namespace caravan {
namespace {

// macOS refuses a single read of 2 GiB or more.
constexpr size_t kLargestRead = size_t{1} << 30;

Descriptor open_for_reading(const Path& path, int flags, struct stat& status) {
  Descriptor descriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC | flags));
  if (!descriptor || ::fstat(descriptor.get(), &status) != 0) {
    const std::string reason = last_system_error();
    fail("cannot open {}: {}", path.string(), reason);
  }
  if (S_ISDIR(status.st_mode)) fail("{} is a folder, where a file is needed", path.string());
  return descriptor;
}

[[noreturn]] void fail_reading(const Path& path) {
  const std::string reason = last_system_error();
  fail("cannot read {}: {}", path.string(), reason);
}

}  // namespace

File::File(Path path) : path_(std::move(path)) {
  struct stat status {};
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  descriptor_ = open_for_reading(path_, O_NONBLOCK, status);
  if (!S_ISREG(status.st_mode)) fail("{} is a pipe or a device; save it to a file first", path_.string());
  size_ = status.st_size;
}

void File::read(uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count =
        ::pread(descriptor_.get(), out.data(), std::min(out.size(), kLargestRead), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_reading(path_);
    if (count == 0) fail("{} ends before byte {}: it is cut off, or changed while in use", path_.string(), offset + 1);
    offset += count;
    out = out.subspan(count);
  }
}

std::string read_file(const Path& path, uint64_t limit) {
  struct stat status {};
  const Descriptor descriptor = open_for_reading(path, 0, status);
  const auto check_size = [&](uint64_t size) {
    if (size > limit) fail("{} is larger than the limit of {} for such a file", path.string(), format_size(limit));
  };
  // Pipes and /proc report no size, so it is only a first guess.
  const uint64_t expected = S_ISREG(status.st_mode) ? status.st_size : 0;
  check_size(expected);

  std::string bytes;
  bytes.reserve(expected);
  char chunk[1 << 14];
  while (true) {
    const ssize_t count = ::read(descriptor.get(), chunk, sizeof(chunk));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_reading(path);
    if (count == 0) return bytes;
    check_size(bytes.size() + count);
    bytes.append(chunk, count);
  }
}

std::string read_text_file(const Path& path, uint64_t limit) {
  return decode_text(read_file(path, limit), path.string());
}

bool is_present(const Path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

std::optional<uint64_t> size_of(const Path& path) {
  std::error_code error;
  const uint64_t size = std::filesystem::file_size(path, error);
  return error ? std::nullopt : std::optional(size);
}

bool stays_inside(std::string_view name) {
  if (std::any_of(name.begin(), name.end(), [](unsigned char byte) { return byte < ' ' || byte == '\\'; }))
    return false;
  const std::string framed = fmt::format("/{}/", name);
  const auto holds = [&](const char* step) { return framed.find(step) != std::string::npos; };
  return !holds("//") && !holds("/./") && !holds("/../");
}

}  // namespace caravan
