#include "base/draft_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "base/error.h"
#include "base/log.h"
#include "base/output_file.h"
#include "base/size.h"

namespace caravan {
namespace {

namespace fs = std::filesystem;

// A link is written through, as by any other program.
Path resolved(const Path& path) {
  std::error_code error;
  const Path target = fs::weakly_canonical(fs::absolute(path), error);
  return error ? fs::absolute(path) : target;
}

// Open descriptors find an input under any name: a link, a shard, one part of a split set.
bool is_being_read(const struct stat& file) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator("/dev/fd", ignored)) {
    const auto number = static_cast<int>(std::strtol(entry.path().filename().c_str(), nullptr, 10));
    struct stat other {};
    if (::fstat(number, &other) == 0 && other.st_dev == file.st_dev && other.st_ino == file.st_ino &&
        (::fcntl(number, F_GETFL) & O_ACCMODE) == O_RDONLY) {
      return true;
    }
  }
  return false;
}

std::string link_to(const Descriptor& descriptor) { return fmt::format("/proc/self/fd/{}", descriptor.get()); }

Descriptor open_nameless([[maybe_unused]] const Path& folder) {
#ifdef O_TMPFILE
  Descriptor descriptor(::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666));
  if (descriptor && is_present(link_to(descriptor))) return descriptor;
#endif
  return Descriptor();
}

// Whoever held the lock before may have published that very file, which must then be left alone.
Descriptor lock_draft(const Path& path) {
  while (true) {
    Descriptor descriptor = lock_file(path, [] { log_info("Waiting for another process that writes the same file."); });
    struct stat held {};
    struct stat named {};
    if (::fstat(descriptor.get(), &held) != 0) return descriptor;
    if (::stat(path.c_str(), &named) == 0 && named.st_ino == held.st_ino) return descriptor;
  }
}

}  // namespace

void check_replaceable(const Path& path) {
  struct stat status {};
  const bool exists = ::stat(path.c_str(), &status) == 0;
  if (!path.has_filename() || (exists && !S_ISREG(status.st_mode))) {
    fail("cannot write {}: it is a folder, a pipe or a device; name a file", path.string());
  }
  if (exists && is_being_read(status)) fail("cannot write {}: it is the input; choose another name", path.string());
}

Path draft_path(const Path& destination) {
  const Path target = resolved(destination);
  return target.parent_path() / fmt::format(".{}.caravan-draft", target.filename().string());
}

DraftFile::DraftFile(const Path& destination, uint64_t size, bool may_be_nameless)
    : destination_(resolved(destination)) {
  check_replaceable(destination);
  create_folders(destination_.parent_path());
  if (may_be_nameless) descriptor_ = open_nameless(destination_.parent_path());
  if (!descriptor_) {
    descriptor_ = lock_draft(draft_path(destination_));
    name_ = draft_path(destination_);
  }
  try {
    reserve(size);
  } catch (const Error&) {
    if (!name_.empty()) ::unlink(name_.c_str());
    throw;
  }
}

DraftFile::~DraftFile() {
  if (!name_.empty()) ::unlink(name_.c_str());
}

void DraftFile::reserve(uint64_t size) const {
  if (::ftruncate(descriptor_.get(), 0) != 0) fail_writing();
  std::error_code error;
  const fs::space_info space = fs::space(destination_.parent_path(), error);
  // Some network file systems report no capacity at all.
  if (!error && space.capacity > 0 && space.available < size) {
    fail("cannot write {}: it needs {}, and its disk has {} free; free some disk space or write to another disk",
         destination_.string(), format_size(size), format_size(space.available));
  }
  if (::ftruncate(descriptor_.get(), static_cast<off_t>(size)) != 0) fail_writing();
#ifdef __linux__
  const bool is_reserved = size == 0 || ::fallocate(descriptor_.get(), 0, 0, static_cast<off_t>(size)) == 0;
  if (!is_reserved && (errno == ENOSPC || errno == EDQUOT)) fail_writing();
#endif
}

void DraftFile::write(uint64_t offset, std::span<const std::byte> bytes) const {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count =
        ::pwrite(descriptor_.get(), &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
    if (count < 0 && errno != EINTR) fail_writing();
    if (count > 0) done += count;
  }
#ifdef __linux__
  // The disk works while the next bytes are made, and unwritten pages do not pile up in memory.
  ::sync_file_range(descriptor_.get(), static_cast<off_t>(offset), std::ssize(bytes), SYNC_FILE_RANGE_WRITE);
#endif
}

void DraftFile::publish() {
  if (::fsync(descriptor_.get()) != 0) fail_writing();
  if (name_.empty()) {
    const auto link_as = [&](const Path& name) {
      return ::linkat(AT_FDCWD, link_to(descriptor_).c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
    };
    if (link_as(destination_)) return;
    if (errno != EEXIST) fail_writing();
    // A link cannot replace a file, and a rename can.
    name_ = fmt::format("{}-{}", draft_path(destination_).string(), ::getpid());
    ::unlink(name_.c_str());
    if (!link_as(name_)) fail_writing();
  }
  if (::rename(name_.c_str(), destination_.c_str()) != 0) fail_writing();
  name_.clear();
}

void DraftFile::fail_writing() const {
  const bool lacks_room = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
  const std::string reason = last_system_error();
  fail("cannot write {}: {}{}", destination_.string(), reason, lacks_room ? "; write to a disk with room for it" : "");
}

}  // namespace caravan
