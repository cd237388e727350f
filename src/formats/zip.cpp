#include "formats/zip.h"

#include <algorithm>
#include <utility>

#include "base/encoding.h"
#include "base/size.h"
#include "formats/header_reader.h"

namespace caravan {
namespace {

constexpr std::string_view kEndRecord = "PK\5\6";
constexpr std::string_view kWideLocator = "PK\6\7";
constexpr std::string_view kWideEndRecord = "PK\6\6";
constexpr std::string_view kDirectoryEntry = "PK\1\2";
constexpr std::string_view kLocalHeader = "PK\3\4";

constexpr size_t kEndRecordBytes = 22;
constexpr size_t kWideLocatorBytes = 20;
constexpr size_t kDirectoryEntryBytes = 46;
constexpr size_t kLocalHeaderBytes = 30;
constexpr size_t kLongestComment = 0xffff;
constexpr uint16_t kWideFieldsTag = 1;

// The records have fields at fixed places, which are the numbers given for `at`.
template <class Number>
Number field(std::string_view record, size_t at) {
  Number value;
  std::memcpy(&value, record.substr(at, sizeof(value)).data(), sizeof(value));
  return value;
}

struct DirectoryPlace {
  uint64_t offset;
  uint64_t entries;
};

DirectoryPlace find_directory(const File& file, HeaderReader& reader) {
  const uint64_t tail_size = std::min<uint64_t>(file.size(), kWideLocatorBytes + kEndRecordBytes + kLongestComment);
  reader.seek(file.size() - tail_size);
  const std::string tail = reader.bytes(tail_size);
  const size_t end =
      tail_size < kEndRecordBytes ? std::string::npos : tail.rfind(kEndRecord, tail_size - kEndRecordBytes);
  if (end == std::string::npos) {
    fail("{} is cut off: it ends after {}, before its list of contents; download it again", file.path().string(),
         format_size(file.size()));
  }
  if (end < kWideLocatorBytes || tail.compare(end - kWideLocatorBytes, 4, kWideLocator) != 0) {
    return {field<uint32_t>(tail, end + 16), field<uint16_t>(tail, end + 10)};
  }
  reader.seek(field<uint64_t>(tail, end - kWideLocatorBytes + 8));
  const std::string wide = reader.bytes(56);
  if (!wide.starts_with(kWideEndRecord)) reader.fail_damaged("the ZIP64 record is not in its place");
  return {field<uint64_t>(wide, 48), field<uint64_t>(wide, 32)};
}

// The ZIP64 values among an entry's extra fields, each of which is a tag, a length and that many bytes.
std::string_view wide_fields(std::string_view extra) {
  while (extra.size() >= 4) {
    const std::string_view body = extra.substr(4, field<uint16_t>(extra, 2));
    if (field<uint16_t>(extra, 0) == kWideFieldsTag) return body;
    extra.remove_prefix(4 + body.size());
  }
  return {};
}

std::pair<std::string, ZipDirectory::Entry> read_entry(HeaderReader& reader) {
  const std::string record = reader.bytes(kDirectoryEntryBytes);
  if (!record.starts_with(kDirectoryEntry)) reader.fail_damaged("its list of contents is broken");
  const std::string name = reader.bytes(field<uint16_t>(record, 28));
  const std::string extra = reader.bytes(field<uint16_t>(record, 30));
  reader.bytes(field<uint16_t>(record, 32));  // a comment

  // A field of all ones stands for the next wide one, so the order of these calls matters.
  std::string_view wide = wide_fields(extra);
  const auto widened = [&](size_t at) -> uint64_t {
    if (const auto narrow = field<uint32_t>(record, at); narrow != UINT32_MAX) return narrow;
    if (wide.size() < sizeof(uint64_t)) reader.fail_damaged("an entry lacks its ZIP64 sizes");
    return field<uint64_t>(std::exchange(wide, wide.substr(sizeof(uint64_t))), 0);
  };
  const uint64_t size = widened(24);
  const uint64_t packed_size = widened(20);
  const uint64_t header_offset = widened(42);
  const bool is_encrypted = (field<uint16_t>(record, 8) & 1) != 0;
  const bool is_stored = field<uint16_t>(record, 10) == 0 && size == packed_size;
  return {name, {header_offset, size, is_stored && !is_encrypted}};
}

}  // namespace

ZipDirectory::ZipDirectory(const File& file) : file_(file) {
  HeaderReader reader(file);
  const DirectoryPlace place = find_directory(file, reader);
  reader.seek(place.offset);
  reader.expect(place.entries, kDirectoryEntryBytes, 2 * sizeof(decltype(entries_)::value_type));
  for (uint64_t index = 0; index < place.entries; ++index) entries_.insert(read_entry(reader));
}

Extent ZipDirectory::locate(const std::string& name) const {
  const std::string path = file_.path().string();
  const auto found = entries_.find(name);
  if (found == entries_.end()) fail("{} is damaged: it lacks the entry {}; download it again", path, printable(name));
  const Entry& entry = found->second;
  if (!entry.is_plain) {
    fail(
        "{} is compressed or encrypted (its entry {}), and weights are read where they lie; load it in PyTorch and "
        "write it again with torch.save",
        path, printable(name));
  }
  std::string header(kLocalHeaderBytes, '\0');
  if (entry.header_offset < file_.size()) file_.read(entry.header_offset, std::as_writable_bytes(std::span(header)));
  const uint64_t offset =
      entry.header_offset + header.size() + field<uint16_t>(header, 26) + field<uint16_t>(header, 28);
  if (!header.starts_with(kLocalHeader) || offset > file_.size() || entry.size > file_.size() - offset) {
    fail("{} is damaged: the entry {} is not in its place; download it again", path, printable(name));
  }
  return {offset, entry.size};
}

}  // namespace caravan
