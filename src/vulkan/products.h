#pragma once

#include <array>
#include <span>

#include "compute/workload.h"
#include "vulkan/resources.h"

namespace caravan::vulkan {

// The operations that read matrices.
class Products {
 public:
  Products(Recorder& recorder, const Workload& workload);

  // Of each of its buffers.
  static std::array<uint64_t, 7> scratch_bytes(const Workload& workload);

  void embed(const GpuMatrix& table, Token first_token, std::span<const Token> tokens, const View& out);
  void project(const Input& input, std::span<const Projection> projections);
  void feed_forward(const Input& input, const FeedForward& weights, const View& out);
  void mix_experts(const Input& input, const Routing& routing, const FeedForward& experts, const View& out);

 private:
  // Rows on their way into products. They are encoded again only if a matrix needs the other form.
  struct Source;
  // Who multiplies which matrix: every row the one matrix, or teams of choices their experts.
  struct Slots;

  View encoded(Source& source, const GpuMatrix& matrix);
  void multiply(Source& source, const Linear& weights, const Slots& slots, const View& out);
  void gate_and_lower(Source& source, const FeedForward& weights, const Slots& slots, const View& out);

  Recorder& recorder_;
  Scratch encoded_;
  Scratch gates_;
  Scratch ups_;
  Scratch scores_;
  Scratch choices_;
  Scratch teams_;
  Scratch answers_;  // [choice][width]
};

}  // namespace caravan::vulkan
