#pragma once

#include <numeric>

#include "cpu/test_matrix.h"

namespace caravan::testing {

inline constexpr int kExperts = 7;
inline constexpr int kUsed = 3;
inline constexpr int kWidth = 256;
inline constexpr int kOutputs = 170;

struct Mixture {
  Mixture(std::mt19937& random, WeightType gate_type, WeightType up_type, WeightType down_type)
      : router(random, {WeightType::f32, kExperts, kWidth}),
        gate(random, {gate_type, 96, kWidth, kExperts}),
        up(random, {up_type, 96, kWidth, kExperts}),
        down(random, {down_type, kOutputs, 96, kExperts}) {}

  std::vector<float> mix(Device& device, std::span<const float> inputs, bool normalized = true) const {
    const int tokens = static_cast<int>(inputs.size()) / kWidth;
    Buffer& out = device.output(size_t{kOutputs} * tokens);
    const auto part = [&](const TestMatrix& stack) { return stack.members_on(device, first_held, held); };
    const std::unique_ptr<Matrix> placed[] = {router.on(device), part(gate), part(up), part(down)};
    device.backend->mix_experts({&device.buffer(inputs), tokens, norm.empty() ? nullptr : &device.buffer(norm), 1e-5F},
                                {placed[0].get(), kUsed, normalized, first_held},
                                {{placed[1].get()}, {placed[2].get()}, placed[3].get(), activation}, out);
    return device.read(out, size_t{kOutputs} * tokens);
  }

  // One token, through each chosen expert as a plain feed-forward.
  std::vector<float> by_steps(Device& device, std::span<const float> input, bool normalized) const {
    const std::vector<float> scores = project(device, *router.on(device), input);
    std::vector<int> order(kExperts);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](int expert) { return scores[expert]; });
    double total = 0;
    for (int rank = 0; rank < (normalized ? kUsed : kExperts); ++rank) total += std::exp(double{scores[order[rank]]});

    std::vector<float> sum(kOutputs);
    for (const int expert : std::span(order).first(kUsed)) {
      Buffer& out = device.output(kOutputs);
      device.backend->feed_forward({&device.buffer(input), 1},
                                   {{gate.members_on(device, expert, 1).get()},
                                    {up.members_on(device, expert, 1).get()},
                                    down.members_on(device, expert, 1).get()},
                                   out);
      const std::vector<float> result = device.read(out, kOutputs);
      const double weight = std::exp(double{scores[expert]}) / total;
      for (int index = 0; index < kOutputs; ++index) sum[index] += static_cast<float>(weight * result[index]);
    }
    return sum;
  }

  TestMatrix router;
  TestMatrix gate;
  TestMatrix up;
  TestMatrix down;
  // Only `mix` heeds these.
  std::vector<float> norm;
  Activation activation = Activation::silu;
  int first_held = 0;
  int held = kExperts;
};

}  // namespace caravan::testing
