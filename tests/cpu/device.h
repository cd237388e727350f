#pragma once

#include <gtest/gtest.h>

#include "cpu/cpu_backend.h"
#include "support/random_weights.h"

namespace caravan::testing {

// A back end with buffers that come and go as vectors.
struct Device {
  // Holds only the first few matrices of a test, so that both kinds of memory are used.
  static constexpr size_t kWeightBytes = 100'000;

  Device(const cpu::Isa& isa, int threads) : backend(cpu::make_backend(isa, threads, kWeightBytes)) {}
  explicit Device(std::shared_ptr<Backend> shared) : backend(std::move(shared)) {}

  Buffer& buffer(std::span<const float> values) {
    buffers.push_back(backend->make_buffer(values.size()));
    backend->write(*buffers.back(), values);
    return *buffers.back();
  }
  // Starts as NaN, to show any value that is never written.
  Buffer& output(size_t floats) { return buffer(std::vector<float>(floats, NAN)); }
  std::vector<float> read(Buffer& source, size_t floats) const {
    const std::span<float> values = backend->read(source, floats);
    return {values.begin(), values.end()};
  }

  std::shared_ptr<Backend> backend;
  std::vector<std::unique_ptr<Buffer>> buffers;
};

class EveryIsa : public ::testing::TestWithParam<cpu::Isa> {
 public:
  static std::string name(const ::testing::TestParamInfo<cpu::Isa>& info) {
    return std::string(info.param.name) + "_" + std::to_string(info.index);
  }

 protected:
  std::mt19937 random{1};
};

}  // namespace caravan::testing
