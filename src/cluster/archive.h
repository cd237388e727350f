#pragma once

// Values as little-endian bytes, one field after another. A struct lists its fields in a function `fields(visit, s)`.

#include <array>
#include <bit>
#include <cstring>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "cluster/transport.h"

namespace caravan {

static_assert(std::endian::native == std::endian::little, "numbers travel as they lie in memory");

template <class T>
concept Plain = std::is_arithmetic_v<T> || std::is_enum_v<T>;

class Packer {
 public:
  template <class... Values>
  void operator()(const Values&... values) {
    (put(values), ...);
  }

  Bytes bytes;

 private:
  void append(const void* data, size_t size) {
    const size_t start = bytes.size();
    bytes.resize(start + size);
    if (size > 0) std::memcpy(&bytes[start], data, size);
  }

  template <class T>
  void put(const T& value) {
    if constexpr (Plain<T>) {
      append(&value, sizeof value);
    } else {
      // One list of fields serves both directions, and this one only reads them.
      fields(*this, const_cast<T&>(value));
    }
  }
  template <class T>
  void put(const std::vector<T>& values) {
    put(static_cast<uint64_t>(values.size()));
    if constexpr (Plain<T>) {
      append(values.data(), values.size() * sizeof(T));
    } else {
      for (const T& value : values) put(value);
    }
  }
  template <size_t kSize>
  void put(const std::array<std::byte, kSize>& value) {
    append(value.data(), kSize);
  }
  void put(const std::string& text) { put(std::vector<char>(text.begin(), text.end())); }
  template <class T>
  void put(const std::optional<T>& value) {
    put(value.has_value());
    if (value) put(*value);
  }
};

// Throws if the bytes end early.
class Unpacker {
 public:
  explicit Unpacker(std::span<const std::byte> bytes) : rest_(bytes) {}

  template <class... Values>
  void operator()(Values&... values) {
    (take(values), ...);
  }
  template <class T>
  T next() {
    T value{};
    take(value);
    return value;
  }

 private:
  void expect(uint64_t count, size_t each) const {
    if (count > rest_.size() / each) fail("a message ends before its contents do");
  }
  void copy(void* data, size_t size) {
    expect(size, 1);
    if (size > 0) std::memcpy(data, rest_.data(), size);
    rest_ = rest_.subspan(size);
  }

  template <class T>
  void take(T& value) {
    if constexpr (std::is_same_v<T, bool>) {
      value = next<uint8_t>() != 0;
    } else if constexpr (Plain<T>) {
      copy(&value, sizeof value);
    } else {
      fields(*this, value);
    }
  }
  template <class T>
  void take(std::vector<T>& values) {
    const auto count = next<uint64_t>();
    expect(count, Plain<T> ? sizeof(T) : 1);
    values.clear();
    if constexpr (Plain<T>) {
      values.resize(count);
      copy(values.data(), count * sizeof(T));
    } else {
      while (values.size() < count) take(values.emplace_back());
    }
  }
  template <size_t kSize>
  void take(std::array<std::byte, kSize>& value) {
    copy(value.data(), kSize);
  }
  void take(std::string& text) {
    const auto letters = next<std::vector<char>>();
    text.assign(letters.begin(), letters.end());
  }
  template <class T>
  void take(std::optional<T>& value) {
    value.reset();
    if (next<bool>()) take(value.emplace());
  }

  std::span<const std::byte> rest_;
};

template <class... Values>
Bytes packed(const Values&... values) {
  Packer packer;
  packer(values...);
  return std::move(packer.bytes);
}

}  // namespace caravan
