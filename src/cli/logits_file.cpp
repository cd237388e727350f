#include "cli/logits_file.h"

#include <bit>
#include <random>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/size.h"

namespace caravan {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little);

LogitsFile::LogitsFile(const std::optional<Path>& destination) {
  std::error_code error;
  if (destination) {
    // Renaming would replace a device or a pipe, and not write to it.
    if (fs::exists(*destination, error) && !fs::is_regular_file(*destination, error)) {
      fail("{} is a folder, a pipe or a device; --logits needs the name of a file", destination->string());
    }
    destination_ = fs::weakly_canonical(fs::absolute(*destination), error);
    if (error) fail("cannot write {}: {}", destination->string(), error.message());
  }
  const Path folder = destination_ ? destination_->parent_path() : fs::temp_directory_path(error);
  if (error) fail("there is no folder for temporary files ({}); set TMPDIR to one", error.message());
  partial_ = folder / fmt::format("caravan-logits-{:08x}.partial", std::random_device()());
  file_.reset(std::fopen(partial_.c_str(), "w+bx"));
  if (!file_) fail_writing();
  cleanup_.emplace(partial_);
}

void LogitsFile::expect(uint64_t logits) const {
  std::error_code error;
  const uint64_t available = fs::space(partial_, error).available;
  if (error || logits * sizeof(float) <= available) return;
  fail("the logits take {}, and {} has {} free; score fewer tokens, or name another disk with {}",
       format_size(logits * sizeof(float)), partial_.parent_path().string(), format_size(available),
       destination_ ? "--logits" : "TMPDIR");
}

void LogitsFile::write(std::span<const float> row) {
  if (std::fwrite(row.data(), sizeof(float), row.size(), file_.get()) != row.size()) fail_writing();
}

void LogitsFile::rewind() {
  if (std::fflush(file_.get()) != 0 || std::fseek(file_.get(), 0, SEEK_SET) != 0) fail_writing();
}

void LogitsFile::read(std::span<float> row) {
  if (std::fread(row.data(), sizeof(float), row.size(), file_.get()) != row.size()) {
    fail("cannot read the logits back from {}", partial_.string());
  }
}

void LogitsFile::publish() {
  if (!destination_) return;
  if (std::fclose(file_.release()) != 0 || std::rename(partial_.c_str(), destination_->c_str()) != 0) fail_writing();
}

void LogitsFile::fail_writing() const {
  const std::string reason = last_system_error();
  fail("cannot write {}: {}", destination_.value_or(partial_).string(), reason);
}

}  // namespace caravan
