#pragma once

#include <rapidcheck.h>

#include <string>
#include <utility>
#include <vector>

#include "base/scratch.h"
#include "formats/tensor_source.h"

namespace caravan {

template <class Number>
std::string bytes_of(Number value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

inline std::string with_length(const std::string& text) { return bytes_of<uint64_t>(text.size()) + text; }

// 0, 1, 2..., so that a byte tells where it came from.
inline std::string counting_bytes(size_t count) {
  std::string bytes;
  while (bytes.size() < count) bytes += static_cast<char>(bytes.size());
  return bytes;
}

inline std::string read_bytes(const TensorSource& source, const std::string& name, int64_t first_row, size_t count) {
  std::string bytes(count, '?');
  source.read_rows(name, first_row, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

// What people have in place of a model, each with words that its message must hold.
inline std::vector<std::pair<std::string, std::string>> wrong_files() {
  return {
      {"", "is empty"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:5af5\nsize 269060552\n", "git lfs pull"},
      {"\n<!DOCTYPE html>\n<html class=\"\">", "saved web page"},
      {"tjgg" + bytes_of<uint32_t>(3) + counting_bytes(40), "old GGML format"},
      {"PK\x03\x04" + counting_bytes(40), "PyTorch checkpoint"},
      {"Invalid username or password.", "starts with 'Invalid username or password.'"},
  };
}

// Overwrites a few of the first `header_bytes` with values that make counts zero, huge or negative.
inline std::string damaged(std::string bytes, size_t header_bytes) {
  for (int count = *rc::gen::inRange(1, 4); count > 0; --count) {
    const size_t at = *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<size_t>(0, header_bytes));
    bytes[at] =
        *rc::gen::oneOf(rc::gen::element('\0', '\1', '\x7f', '\x80', '\xff', '9', '-'), rc::gen::arbitrary<char>());
  }
  return bytes;
}

// A file that opens must give all the bytes that it promises.
inline void assert_readable(const TensorSource& source, size_t file_bytes) {
  for (const auto& entry : source.tensors()) {
    if (error_of([&] { read_bytes(source, entry.first, 0, 0); }).starts_with("/")) continue;  // an obstacle, by path
    RC_ASSERT(entry.second.bytes() <= file_bytes);
    RC_ASSERT(error_of([&] { read_bytes(source, entry.first, 0, entry.second.bytes()); }).empty());
  }
}

}  // namespace caravan
