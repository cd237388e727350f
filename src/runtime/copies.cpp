#include "runtime/copies.h"

#include <algorithm>
#include <tuple>

#include "base/error.h"
#include "base/home.h"
#include "base/log.h"
#include "base/output_file.h"

// copies/v1/ID/ holds, for the source whose path hashes to ID:
//   source       its name, its path, then each of its files and that file's stamp; every field ends with a zero byte
//   TYPE.gguf    a copy
//   TYPE.seal    the stamp of the finished copy
//   lock         held by whoever changes the folder
// The version also changes when the quantizer's output does.

namespace caravan {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kMostRecordBytes = uint64_t{16} << 20;

Path shelves() { return caravan_home() / "copies" / "v1"; }

// Files in the Hugging Face cache are links to blobs, and it is the link that says whose they are.
Path settled(const Path& path) {
  std::error_code error;
  const Path absolute = fs::absolute(path, error);
  Path result = fs::is_regular_file(absolute, error)
                    ? fs::weakly_canonical(absolute.parent_path(), error) / absolute.filename()
                    : fs::weakly_canonical(absolute, error);
  if (error) result = absolute.lexically_normal();
  return result.has_filename() ? result : result.parent_path();
}

// FNV-1a, which unlike std::hash is the same in every build.
std::string id_of(const Path& source) {
  uint64_t hash = 0xCBF29CE484222325;
  for (const unsigned char byte : source.string()) hash = (hash ^ byte) * 0x100000001B3;
  return fmt::format("{:016x}", hash);
}

std::string read_or_empty(const Path& path) {
  try {
    return size_of(path) ? read_file(path, kMostRecordBytes) : std::string();
  } catch (const Error&) {
    return {};
  }
}

std::vector<std::string> fields_of(const std::string& record) {
  std::vector<std::string> fields;
  for (size_t start = 0, end = 0; (end = record.find('\0', start)) != std::string::npos; start = end + 1) {
    fields.push_back(record.substr(start, end - start));
  }
  return fields;
}

CopyState state_of_source(const std::vector<std::string>& fields) {
  if (fields.size() < 4) return CopyState::damaged;
  for (size_t index = 2; index + 1 < fields.size(); index += 2) {
    const std::string stamp = stamp_of(fields[index]);
    if (stamp != fields[index + 1]) return stamp.empty() ? CopyState::source_gone : CopyState::source_changed;
  }
  return CopyState::current;
}

std::vector<Path> entries_of(const Path& folder) {
  std::vector<Path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    entries.push_back(entry->path());
  }
  return entries;
}

bool holds_weights(const Path& file) { return file.filename().string().find(".gguf") != std::string::npos; }

// A draft's name starts with a dot.
std::string type_of(const Path& file) {
  std::string name = file.filename().string();
  name.erase(0, name.find_first_not_of('.'));
  return name.substr(0, name.find('.'));
}

// Without the path, so that the home folder can be renamed.
std::string seal_for(const Path& copy) {
  const std::string stamp = stamp_of(copy);
  return stamp.substr(0, stamp.find('/'));
}

bool is_sealed(const Path& copy) {
  const std::string seal = seal_for(copy);
  return !seal.empty() && seal == read_or_empty(copy.parent_path() / (type_of(copy) + ".seal"));
}

Descriptor lock(const Path& folder) {
  return lock_file(folder / "lock", [] { log_info("Another start is quantizing this model; waiting for it."); });
}

// This and the three below need the lock.
void remove_if(const Path& folder, const std::function<bool(const Path&)>& unwanted) {
  for (const Path& file : entries_of(folder)) {
    std::error_code error;
    if (unwanted(file)) fs::remove(file, error);
    if (error) fail("cannot delete {}: {}", file.string(), error.message());
  }
}

void remove_type(const Path& folder, const std::string& type) {
  remove_if(folder, [&](const Path& file) { return type_of(file) == type; });
}

void clear(const Path& folder) {
  remove_if(folder, [](const Path& file) { return file.filename() != "lock"; });
}

// The lock goes last: from then on another start may be using the folder.
void remove_if_unused(const Path& folder) {
  if (std::ranges::any_of(entries_of(folder), holds_weights)) return;
  clear(folder);
  std::error_code ignored;
  fs::remove(folder / "lock", ignored);
  fs::remove(folder, ignored);
}

}  // namespace

std::vector<Copy> list_copies() {
  std::vector<Copy> copies;
  for (const Path& folder : entries_of(shelves())) {
    std::vector<std::string> fields = fields_of(read_or_empty(folder / "source"));
    const CopyState source = state_of_source(fields);
    if (fields.size() < 2) fields.assign(2, folder.string());
    for (const Path& file : entries_of(folder)) {
      if (!holds_weights(file)) continue;
      const CopyState state = is_sealed(file) ? source : CopyState::damaged;
      copies.push_back({fields[0], fields[1], type_of(file), size_of(file).value_or(0), file, state});
    }
  }
  std::ranges::sort(copies, {}, [](const Copy& copy) { return std::tie(copy.source_name, copy.type, copy.path); });
  return copies;
}

std::vector<Copy> copies_from(const Path& source) {
  const Path path = settled(source);
  std::vector<Copy> copies = list_copies();
  std::erase_if(copies, [&](const Copy& copy) { return copy.source_path != path; });
  return copies;
}

void remove_copy(const Copy& copy) {
  const Path folder = copy.path.parent_path();
  const Descriptor held = lock(folder);
  remove_type(folder, copy.type);
  remove_if_unused(folder);
}

CopyShelf::CopyShelf(const std::string& name, const Path& source, const std::vector<Path>& files) {
  const Path path = settled(source);
  folder_ = shelves() / id_of(path);
  name_ = is_present(name) ? path.string() : name;
  record_ = '\0' + path.string() + '\0';
  for (const Path& file : files) record_ += settled(file).string() + '\0' + stamp_of(file) + '\0';
}

bool CopyShelf::is_current() const { return read_or_empty(folder_ / "source").ends_with(record_); }

std::optional<Path> CopyShelf::find(const std::string& type) const {
  const Path copy = folder_ / (type + ".gguf");
  return is_sealed(copy) && is_current() ? std::optional(copy) : std::nullopt;
}

void CopyShelf::drop_stale() const {
  if (!is_present(folder_ / "source") || is_current()) return;
  try {
    const Descriptor held = lock(folder_);
    if (is_current()) return;
    clear(folder_);
    remove_if_unused(folder_);
    log_info("The model's files have changed, so its quantized copies were deleted.");
  } catch (const Error& error) {
    log_info("The model's files have changed, so its quantized copies are not used; {}", error.what());
  }
}

Path CopyShelf::make(const std::string& type, const std::function<bool(const Path&)>& is_sound,
                     const std::function<void(const Path&)>& write) const {
  // A hub model's new revision lies in a new folder.
  for (const Copy& older : list_copies()) {
    if (older.source_name == name_ && older.path.parent_path() != folder_) remove_copy(older);
  }
  const Descriptor held = lock(folder_);
  if (const std::optional<Path> found = find(type); found && is_sound(*found)) return *found;
  Path copy = folder_ / (type + ".gguf");
  try {
    if (!is_current()) {
      clear(folder_);
      replace_file(folder_ / "source", name_ + record_);
    }
    if (is_present(copy)) log_info("The kept {} copy is damaged, and is made again.", type);
    remove_type(folder_, type);
    // What a killed start left of another type.
    remove_if(folder_, [](const Path& file) { return holds_weights(file) && !is_sealed(file); });
    write(copy);
    if (state_of_source(fields_of(name_ + record_)) != CopyState::current) {
      fail("the model's files changed while they were being read");
    }
    replace_file(folder_ / (type + ".seal"), seal_for(copy));
  } catch (const Error&) {
    remove_type(folder_, type);
    remove_if_unused(folder_);
    throw;
  }
  return copy;
}

}  // namespace caravan
