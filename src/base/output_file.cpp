#include "base/output_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <thread>

#include "base/error.h"
#include "base/interruption.h"

namespace caravan {
namespace {

constexpr std::chrono::milliseconds kBetweenTries{20};

[[noreturn]] void fail_writing(const Path& path) {
  const bool is_full = errno == ENOSPC || errno == EDQUOT;
  const std::string reason = last_system_error();
  fail("cannot write {}: {}{}", path.string(), reason, is_full ? "; free some disk space and try again" : "");
}

Descriptor open_for_writing(const Path& path) {
  if (path.has_parent_path()) create_folders(path.parent_path());
  Descriptor descriptor(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  if (!descriptor) fail_writing(path);
  return descriptor;
}

// Takes the lock if not.
bool is_held_by_another(const Descriptor& descriptor) {
  return ::flock(descriptor.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

bool is_unlinked(const Descriptor& descriptor) {
  struct stat status {};
  return ::fstat(descriptor.get(), &status) == 0 && status.st_nlink == 0;
}

}  // namespace

OutputFile::OutputFile(Path path) : path_(std::move(path)), descriptor_(open_for_writing(path_)) {
  const off_t end = ::lseek(descriptor_.get(), 0, SEEK_END);
  if (end < 0) fail_writing(path_);
  size_ = end;
}

void OutputFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::pwrite(descriptor_.get(), bytes.data(), bytes.size(), static_cast<off_t>(size_));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_writing(path_);
    size_ += count;
    bytes.remove_prefix(count);
  }
}

void OutputFile::clear() {
  if (::ftruncate(descriptor_.get(), 0) != 0) fail_writing(path_);
  size_ = 0;
}

void OutputFile::rename_to(const Path& destination) {
  if (::fsync(descriptor_.get()) != 0 || ::rename(path_.c_str(), destination.c_str()) != 0) fail_writing(destination);
  path_ = destination;
}

void replace_file(const Path& path, std::string_view bytes) {
  static std::atomic<int> serial = 0;
  OutputFile draft(fmt::format("{}.{}-{}.tmp", path.string(), ::getpid(), serial++));
  try {
    draft.clear();
    draft.append(bytes);
    draft.rename_to(path);
  } catch (const Error&) {
    ::unlink(draft.path().c_str());
    throw;
  }
}

void create_folders(const Path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) fail("cannot create the folder {}: {}", folder.string(), error.message());
}

Descriptor lock_file(const Path& path, const std::function<void()>& before_waiting) {
  while (true) {
    Descriptor descriptor = open_for_writing(path);
    if (is_held_by_another(descriptor)) {
      before_waiting();
      // The other may download for an hour, and a wait inside flock could not be interrupted.
      for (; is_held_by_another(descriptor); allow_interruption()) std::this_thread::sleep_for(kBetweenTries);
    }
    // Some programs delete the file as they release it, and a lock on a deleted file excludes nobody.
    if (!is_unlinked(descriptor)) return descriptor;
  }
}

}  // namespace caravan
