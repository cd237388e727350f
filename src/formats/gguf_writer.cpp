#include "formats/gguf_writer.h"

#include <algorithm>
#include <array>
#include <exception>
#include <mutex>
#include <optional>
#include <system_error>
#include <thread>
#include <utility>

#include "base/draft_file.h"
#include "base/error.h"

namespace caravan {
namespace {

constexpr std::string_view kMagic = "GGUF";
constexpr uint64_t kAlignment = 32;  // the format's default
constexpr size_t kChunkBytes = size_t{1} << 20;
// No disk keeps up with more, and each costs memory.
constexpr int kMostWriters = 64;

uint64_t aligned(uint64_t offset) { return (offset + kAlignment - 1) / kAlignment * kAlignment; }

template <class Stored>
constexpr uint32_t kTypeNumber = std::is_same_v<Stored, uint8_t>       ? 0
                                 : std::is_same_v<Stored, uint32_t>    ? 4
                                 : std::is_same_v<Stored, int32_t>     ? 5
                                 : std::is_same_v<Stored, float>       ? 6
                                 : std::is_same_v<Stored, bool>        ? 7
                                 : std::is_same_v<Stored, std::string> ? 8
                                                                       : 11;
constexpr uint32_t kListNumber = 9;

class Header {
 public:
  Header(const Metadata& metadata, const TensorTable& tensors) : bytes_(kMagic) {
    constexpr std::string_view kAlignmentKey = "general.alignment";
    put<uint32_t>(3);
    put<uint64_t>(tensors.size());
    put<uint64_t>(metadata.values.size() - metadata.values.count(kAlignmentKey));
    for (const auto& entry : metadata.values) {
      if (entry.first == kAlignmentKey) continue;
      put(entry.first);
      std::visit([&](const auto& value) { put_value(entry.first, value); }, entry.second);
    }
    for (const auto& [name, info] : tensors) {
      put(name);
      put<uint32_t>(info.shape.size());
      std::for_each(info.shape.rbegin(), info.shape.rend(), [&](int64_t length) { put(length); });
      put(info.type);
      put(data_bytes_);
      data_bytes_ += aligned(info.bytes());
    }
    bytes_.resize(aligned(bytes_.size()));
  }

  std::span<const std::byte> bytes() const { return std::as_bytes(std::span(bytes_)); }
  uint64_t data_bytes() const { return data_bytes_; }

 private:
  template <class Stored>
  void put(const Stored& item) {
    if constexpr (std::is_same_v<Stored, std::string>) {
      put<uint64_t>(item.size());
      bytes_ += item;
    } else {
      bytes_.append(reinterpret_cast<const char*>(&item), sizeof item);
    }
  }

  template <class Stored, class Held>
  void put_as(const Held& value) {
    put(kTypeNumber<Stored>);
    put(static_cast<Stored>(value));
  }

  template <class Stored, class Held>
  void put_as(const std::vector<Held>& items) {
    put(kListNumber);
    put(kTypeNumber<Stored>);
    put<uint64_t>(items.size());
    for (const Held& item : items) put(static_cast<Stored>(item));
  }

  void put_value(std::string_view /*key*/, bool value) { put_as<bool>(value); }
  void put_value(std::string_view /*key*/, double value) { put_as<float>(value); }
  void put_value(std::string_view /*key*/, const std::string& value) { put_as<std::string>(value); }
  void put_value(std::string_view /*key*/, const std::vector<double>& items) { put_as<float>(items); }
  void put_value(std::string_view /*key*/, const std::vector<std::string>& items) { put_as<std::string>(items); }
  void put_value(std::string_view /*key*/, int64_t value) {
    if (std::in_range<uint32_t>(value)) return put_as<uint32_t>(value);
    std::in_range<int32_t>(value) ? put_as<int32_t>(value) : put_as<int64_t>(value);
  }
  void put_value(std::string_view key, const std::vector<int64_t>& items) {
    if (key == "tokenizer.ggml.precompiled_charsmap") return put_as<uint8_t>(items);
    const bool is_narrow = std::ranges::all_of(items, [](int64_t item) { return std::in_range<int32_t>(item); });
    is_narrow ? put_as<int32_t>(items) : put_as<int64_t>(items);
  }

  std::string bytes_;
  uint64_t data_bytes_ = 0;
};

// Hands out rows in the file's order, so that both the input and the output are nearly sequential.
class Copier {
 public:
  Copier(const TensorSource& source, const DraftFile& file, uint64_t data_start, const WriteProgress& progress)
      : source_(source), file_(file), progress_(progress), tensor_(source.tensors().begin()), offset_(data_start) {}

  void run(int threads) {
    std::vector<std::thread> helpers;
    helpers.reserve(threads);
    try {
      while (std::ssize(helpers) + 1 < threads) helpers.emplace_back([this] { work(); });
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads write the same file
    }
    work();
    for (std::thread& helper : helpers) helper.join();
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  struct Chunk {
    const std::string* name;
    int64_t first_row;
    size_t bytes;
    uint64_t offset;
  };

  void work() {
    try {
      std::vector<std::byte> buffer;
      size_t finished = 0;
      while (const std::optional<Chunk> chunk = next(finished)) {
        if (buffer.size() < chunk->bytes) buffer.resize(chunk->bytes);
        const std::span<std::byte> rows(buffer.data(), chunk->bytes);
        source_.read_rows(*chunk->name, chunk->first_row, rows);
        file_.write(chunk->offset, rows);
        finished = chunk->bytes;
      }
    } catch (...) {
      const std::scoped_lock lock(mutex_);
      if (!failure_) failure_ = std::current_exception();
    }
  }

  std::optional<Chunk> next(size_t finished_bytes) {
    const std::scoped_lock lock(mutex_);
    if (failure_) return std::nullopt;
    if (progress_ && finished_bytes > 0) progress_(finished_bytes);
    for (; tensor_ != source_.tensors().end(); ++tensor_, row_ = 0, offset_ = aligned(offset_)) {
      const TensorInfo& info = tensor_->second;
      const size_t stride = row_bytes(info.type, info.columns());
      if (row_ == info.rows() || stride == 0) continue;
      const int64_t rows = std::clamp<int64_t>(static_cast<int64_t>(kChunkBytes / stride), 1, info.rows() - row_);
      const Chunk chunk{&tensor_->first, row_, rows * stride, offset_};
      row_ += rows;
      offset_ += chunk.bytes;
      return chunk;
    }
    return std::nullopt;
  }

  const TensorSource& source_;
  const DraftFile& file_;
  const WriteProgress& progress_;

  std::mutex mutex_;  // guards what follows
  TensorTable::const_iterator tensor_;
  int64_t row_ = 0;
  uint64_t offset_;
  std::exception_ptr failure_;
};

// A slip on the command line must not cost a config, a tokenizer or the original weights.
void refuse_other_files(const Path& path) {
  if (size_of(path).value_or(0) == 0) return;
  const File file(path);
  std::array<char, kMagic.size()> start{};
  if (file.size() >= start.size()) file.read(0, std::as_writable_bytes(std::span(start)));
  if (!std::ranges::equal(start, kMagic)) {
    fail("cannot write {}: it exists and is not a GGUF file; choose another name, or delete it first", path.string());
  }
}

}  // namespace

uint64_t write_gguf(const Path& path, const Metadata& metadata, const TensorSource& source, int threads,
                    const WriteProgress& progress) {
  refuse_other_files(path);
  const Header header(metadata, source.tensors());
  const uint64_t size = header.bytes().size() + header.data_bytes();
  DraftFile file(path, size);
  Copier(source, file, header.bytes().size(), progress).run(std::clamp(threads, 1, kMostWriters));
  file.write(0, header.bytes());
  file.publish();
  return size;
}

}  // namespace caravan
