#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <span>

#include "base/file.h"
#include "base/terminal.h"

namespace caravan {

// Rows of little-endian float32, written in order and then read back in order.
class LogitsFile {
 public:
  // Nothing appears at `destination` before `publish`. With none, the file is temporary.
  explicit LogitsFile(const std::optional<Path>& destination);

  // Throws if the disk has no room for this many logits.
  void expect(uint64_t logits) const;
  void write(std::span<const float> row);
  void rewind();
  void read(std::span<float> row);
  void publish();

 private:
  struct Close {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  [[noreturn]] void fail_writing() const;

  std::optional<Path> destination_;
  Path partial_;
  std::unique_ptr<std::FILE, Close> file_;
  std::optional<RemoveOnExit> cleanup_;
};

}  // namespace caravan
