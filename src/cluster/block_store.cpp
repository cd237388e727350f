#include "cluster/block_store.h"

#include <algorithm>
#include <set>

#include "base/home.h"
#include "base/output_file.h"
#include "base/size.h"

namespace caravan {
namespace {

namespace fs = std::filesystem;

// Stored blocks only save time, which is no reason to fill the disk.
constexpr uint64_t kSpareDiskBytes = uint64_t{256} << 20;

struct Stored {
  bool is_needed;
  fs::file_time_type used;
  uint64_t bytes;
  Path path;
};

}  // namespace

BlockStore::BlockStore(Path folder, uint64_t cap, const std::map<Digest, size_t>& needed) : folder_(std::move(folder)) {
  std::set<std::string> names;
  uint64_t missing = 0;
  for (const auto& [hash, bytes] : needed) {
    names.insert(to_hex(hash));
    missing += bytes;
  }
  std::vector<Stored> stored;
  uint64_t held = 0;
  std::error_code error;
  for (fs::directory_iterator entry(folder_, error), end; !error && entry != end; entry.increment(error)) {
    std::error_code ignored;
    const Stored& file =
        stored.emplace_back(Stored{names.contains(entry->path().filename().string()), entry->last_write_time(ignored),
                                   size_of(entry->path()).value_or(0), entry->path()});
    held += file.bytes;
    if (file.is_needed) missing -= std::min(missing, file.bytes);
  }

  const uint64_t free = free_space_at(folder_).value_or(UINT64_MAX / 2);
  const uint64_t limit = std::min(cap, held + free - std::min(free, kSpareDiskBytes));
  why_no_room_ = limit == cap ? fmt::format("its --max-disk is {}", format_size(cap))
                              : fmt::format("its disk is full ({} free)", format_size(free));
  std::ranges::sort(stored, {}, [](const Stored& file) { return std::pair(file.is_needed, file.used); });
  for (const Stored& file : stored) {
    if (held + (file.is_needed ? 0 : missing) <= limit) break;
    if (fs::remove(file.path, error)) held -= file.bytes;
  }
  room_ = limit - std::min(limit, held);
}

std::optional<Bytes> BlockStore::find(const Digest& hash, size_t size) {
  const Path path = folder_ / to_hex(hash);
  const std::optional<uint64_t> stored = size_of(path);
  if (!stored) return std::nullopt;
  std::error_code ignored;
  try {
    Bytes bytes(size);
    File(path).read(0, bytes);
    if (sha256(bytes) == hash) {
      fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
      return bytes;
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): unreadable is the same as damaged
  }
  const std::lock_guard lock(mutex_);
  if (fs::remove(path, ignored)) room_ += *stored;
  return std::nullopt;
}

void BlockStore::keep(const Digest& hash, std::span<const std::byte> bytes) {
  const Path path = folder_ / to_hex(hash);
  const std::lock_guard lock(mutex_);
  if (bytes.size() > room_) {
    if (fault_.empty()) fault_ = why_no_room_;
    return;
  }
  try {
    OutputFile file(path);
    file.clear();
    file.append({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
    room_ -= bytes.size();
  } catch (const Error& error) {
    std::error_code ignored;
    fs::remove(path, ignored);
    if (fault_.empty()) fault_ = error.what();
  }
}

}  // namespace caravan
