#pragma once

#include <span>
#include <vector>

#include "base/pages.h"
#include "cpu/kernels.h"
#include "cpu/packed_matrix.h"
#include "cpu/thread_pool.h"

namespace caravan::cpu {

// Encodes activations and shares the panels of matrices among threads. Owns the scratch for both.
class Matmul {
 public:
  struct Source {
    const float* values;
    int rows;
    const float* norm;
    float epsilon;
  };
  struct Target {
    const PackedMatrix* matrix;
    const float* bias;
    float* out;
  };

  Matmul(const Kernels& kernels, ThreadPool& pool) : kernels_(kernels), pool_(pool), scratch_(pool.threads()) {}

  // The most scratch that products of `rows` tokens take. `width` is the widest input and `channels` the widest
  // middle of a feed-forward.
  static size_t scratch_bytes(int threads, int rows, int width, int channels, bool float_weights);

  void project(const Source& source, std::span<const Target> targets);
  // The middle rows are encoded as they are made and never exist as floats. Ignores the `out` of gate and up.
  void feed_forward(const Source& source, const Target& gate, const Target& up, const Target& down);

 private:
  struct Activations {
    ActivationFormat format{};
    int rows = 0;
    int groups = 0;
    Pages memory;

    void reset(const ActivationFormat& new_format, int new_rows, int columns);
    size_t group_stride() const;
    std::byte* at(int row, int group) const;
    void encode_group(int group, const float* values) const;  // of every row
  };
  // One thread's.
  struct Scratch {
    Pages totals;
    Pages floats;
  };

  void encode(const Source& source, const PackedMatrix& matrix, Activations& out);
  void multiply(const Activations& input, std::span<const Target> targets);
  void multiply_panel(const Activations& input, const Target& target, int panel, const std::byte* next_panel,
                      float* out, size_t out_stride, Scratch& scratch) const;

  const Kernels& kernels_;
  ThreadPool& pool_;
  std::vector<Scratch> scratch_;
  Activations input_;
  Activations up_input_;  // only when up's type needs another format than gate's
  Activations middle_;
};

}  // namespace caravan::cpu
