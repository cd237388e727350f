#pragma once

#include <vector>

#include "cpu/matmul.h"

namespace caravan::cpu {

// A mixture of experts. Rows are grouped by expert, so that each expert's weights are read once for a whole batch.
class ExpertMixer {
 public:
  ExpertMixer(const Kernels& kernels, ThreadPool& pool, Matmul& matmul)
      : kernels_(kernels), pool_(pool), matmul_(matmul) {}

  static size_t scratch_bytes(int rows, int experts, int used, int width, int channels, bool float_weights);

  // A Routing's buffers.
  struct Router {
    const float* norm;
    const float* bias;
    const float* scales;
  };

  // The matrices of `stacks` hold one member for each expert from `routing.first_expert` on.
  void mix(const Matmul::Source& source, const Routing& routing, const Router& router, const Matmul::Gated& stacks);

 private:
  struct Choice {
    int expert;
    int row;
    float weight;
  };
  // One expert with the rows that chose it.
  struct Team {
    Matmul::Gated weights;
    const Choice* choices;
    Matmul::GatedInput input;
    Activations middle;
  };

  void route(Matmul::Source source, const Routing& routing, const Router& router);
  void form_teams(const Routing& routing, const Matmul::Gated& stacks);
  void place_teams(const Matmul::GatedInput& input);
  void add_panels(const Team& team, const Team* next, int begin, int end, int thread);

  const Kernels& kernels_;
  ThreadPool& pool_;
  Matmul& matmul_;
  Pages scores_;
  std::vector<Choice> choices_;
  std::vector<Team> teams_;  // by ascending expert
  Pages activations_;        // the teams'
};

}  // namespace caravan::cpu
