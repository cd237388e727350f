#pragma once

#include <span>
#include <vector>

#include "base/pages.h"
#include "cpu/activations.h"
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
    int member = 0;  // of a stack
  };
  struct Gated {
    Target gate;  // the `out` of these two is not used
    Target up;
    Target down;
    Activation activation;
  };
  // The same rows twice if gate and up take the same format.
  struct GatedInput {
    Activations gate;
    Activations up;
  };

  Matmul(const Kernels& kernels, ThreadPool& pool) : kernels_(kernels), pool_(pool), scratch_(pool.threads()) {}

  // The most that `rows` encoded tokens take.
  static size_t activation_bytes(size_t rows, int columns, bool float_weights);
  // The most scratch that products of `rows` tokens take. `width` is the widest input and `channels` the widest
  // middle of a feed-forward.
  static size_t scratch_bytes(int threads, int rows, int width, int channels, bool float_weights);

  void project(const Source& source, std::span<const Target> targets);
  // The middle rows are encoded as they are made and never exist as floats.
  void feed_forward(const Source& source, const Gated& weights);

  // The steps of those two, for a caller that shares out the work itself.

  // With no memory yet.
  Activations activations_for(const PackedMatrix& matrix, int rows) const;
  // Good until the next product or encoding.
  GatedInput encode(const Source& source, const Gated& weights);
  // Makes groups [begin, end) of `middle`.
  void gate_panels(const GatedInput& input, const Gated& weights, int begin, int end, const Activations& middle,
                   int thread);
  // One panel's outputs as [row][kPanelRows], good until this thread's next step.
  float* stage_panel(const Activations& input, const Target& target, int panel, const std::byte* next_panel,
                     int thread);

 private:
  // One thread's.
  struct Scratch {
    Pages totals;
    Pages floats;
    Pages weights;  // of a matrix that stays on disk
  };

  Activations place(const PackedMatrix& matrix, int rows, Pages& memory) const;
  Activations encode(const Source& source, const PackedMatrix& matrix, Pages& memory);
  void multiply(const Activations& input, std::span<const Target> targets);
  void multiply_panel(const Activations& input, const Target& target, int panel, const std::byte* next_panel,
                      float* out, size_t out_stride, Scratch& scratch) const;

  const Kernels& kernels_;
  ThreadPool& pool_;
  std::vector<Scratch> scratch_;
  Pages input_;
  Pages up_input_;  // only when up's type needs another format than gate's
  Pages middle_;
};

}  // namespace caravan::cpu
