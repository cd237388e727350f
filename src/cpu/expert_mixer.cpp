#include "cpu/expert_mixer.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>

#include "base/cache_line.h"

namespace caravan::cpu {
namespace {

constexpr int kRouteGrain = 8;
// A thread reads at least this many panels of one expert in a row, where they are short.
constexpr int kDownGrain = 4;
constexpr float kTaken = -std::numeric_limits<float>::infinity();

}  // namespace

size_t ExpertMixer::scratch_bytes(int rows, int experts, int used, int width, int channels, bool float_weights) {
  const size_t choices = static_cast<size_t>(rows) * used;
  // Only a team of more than one tile has a tile that is partly empty.
  const size_t padded = choices + std::min(choices, static_cast<size_t>(experts) * kMostTileTokens);
  // The router reads floats, whatever the experts do.
  return Matmul::activation_bytes(rows, width, true) + Matmul::activation_bytes(padded, width, float_weights) +
         Matmul::activation_bytes(padded, channels, float_weights) + choices * sizeof(Choice) +
         static_cast<size_t>(rows) * experts * sizeof(float);
}

void ExpertMixer::route(Matmul::Source source, const Routing& routing, const Router& router) {
  const size_t experts = routing.router->shape.rows;
  scores_.reserve(source.rows * experts * sizeof(float));
  if (router.norm != nullptr) source.norm = router.norm;
  const Matmul::Target target{static_cast<const PackedMatrix*>(routing.router), router.bias, scores_.as<float>()};
  matmul_.project(source, {&target, 1});

  choices_.resize(static_cast<size_t>(source.rows) * routing.used);
  pool_.run(source.rows, kRouteGrain, [&](int begin, int end, int /*thread*/) {
    for (int row = begin; row < end; ++row) {
      const std::span<float> scores(scores_.as<float>() + row * experts, experts);
      const std::span<Choice> chosen(&choices_[static_cast<size_t>(row) * routing.used], routing.used);
      kernels_.scale(scores.data(), routing.factor, static_cast<int>(experts), scores.data());
      const float top = *std::ranges::max_element(scores);
      float total = 0;
      for (Choice& choice : chosen) {
        const auto best = std::ranges::max_element(scores);
        choice = {static_cast<int>(best - scores.begin()), row, std::exp(*best - top)};
        total += choice.weight;
        *best = kTaken;
      }
      if (!routing.normalized) {
        for (const float score : scores) total += std::exp(score - top);
      }
      for (Choice& choice : chosen)
        choice.weight = choice.weight / total * (router.scales != nullptr ? router.scales[choice.expert] : 1);
    }
  });
  std::ranges::sort(choices_, {}, [](const Choice& choice) { return std::tuple(choice.expert, choice.row); });
}

void ExpertMixer::form_teams(const Routing& routing, const Matmul::Gated& stacks) {
  teams_.clear();
  for (auto first = choices_.begin(); first != choices_.end();) {
    const auto end = std::ranges::upper_bound(first, choices_.end(), first->expert, {}, &Choice::expert);
    const int member = first->expert - routing.first_expert;
    if (member >= 0 && member < stacks.down.matrix->shape.members) {
      const int rows = static_cast<int>(end - first);
      Team& team = teams_.emplace_back(
          Team{stacks,
               &*first,
               {matmul_.activations_for(*stacks.gate.matrix, rows), matmul_.activations_for(*stacks.up.matrix, rows)},
               matmul_.activations_for(*stacks.down.matrix, rows)});
      team.weights.gate.member = team.weights.up.member = team.weights.down.member = member;
    }
    first = end;
  }
}

void ExpertMixer::place_teams(const Matmul::GatedInput& input) {
  const bool shared = input.up.memory == input.gate.memory;
  // A lone row is already in the layout that each of its experts needs.
  const bool gathers = input.gate.rows > 1;
  const auto for_each_part = [&](const auto& visit) {
    for (Team& team : teams_) {
      visit(team.middle);
      if (gathers) visit(team.input.gate);
      if (gathers && !shared) visit(team.input.up);
    }
  };
  size_t used = 0;
  for_each_part([&](const Activations& part) { used += whole_cache_lines(part.bytes()); });
  activations_.reserve(used);
  used = 0;
  for_each_part([&](Activations& part) {
    part.memory = activations_.data() + used;
    used += whole_cache_lines(part.bytes());
  });

  if (!gathers) {
    for (Team& team : teams_) team.input = input;
    return;
  }
  pool_.run(static_cast<int>(teams_.size()), 1, [&](int begin, int end, int /*thread*/) {
    for (Team& team : std::span(teams_).subspan(begin, end - begin)) {
      if (shared) team.input.up = team.input.gate;
      for (int row = 0; row < team.middle.rows; ++row) {
        team.input.gate.copy_row(row, input.gate, team.choices[row].row);
        if (!shared) team.input.up.copy_row(row, input.up, team.choices[row].row);
      }
    }
  });
}

void ExpertMixer::add_panels(const Team& team, const Team* next, int begin, int end, int thread) {
  const Matmul::Target& down = team.weights.down;
  const int width = down.matrix->shape.rows;
  for (int panel = begin; panel < end; ++panel) {
    const std::byte* ahead = panel + 1 < end || next == nullptr ? down.matrix->panel(down.member, panel + 1)
                                                                : down.matrix->panel(next->weights.down.member, begin);
    const float* staged = matmul_.stage_panel(team.middle, down, panel, ahead, thread);
    const int first = panel * kPanelRows;
    for (int row = 0; row < team.middle.rows; ++row, staged += kPanelRows) {
      const Choice& choice = team.choices[row];
      kernels_.add_scaled(down.out + static_cast<size_t>(choice.row) * width + first, staged, choice.weight,
                          std::min(kPanelRows, width - first));
    }
  }
}

void ExpertMixer::mix(const Matmul::Source& source, const Routing& routing, const Router& router,
                      const Matmul::Gated& stacks) {
  if (source.rows == 0) return;
  route(source, routing, router);
  form_teams(routing, stacks);
  place_teams(matmul_.encode(source, stacks));

  const int panels = stacks.gate.matrix->panels();
  pool_.run(static_cast<int>(teams_.size()) * panels, 1, [&](int begin, int end, int thread) {
    for (int index = begin / panels; index * panels < end; ++index) {
      const Team& team = teams_[index];
      matmul_.gate_panels(team.input, team.weights, std::max(0, begin - index * panels),
                          std::min(panels, end - index * panels), team.middle, thread);
    }
  });

  // Threads share out the columns, and each adds the experts in ascending order, so that sums have a fixed shape.
  const int width = stacks.down.matrix->shape.rows;
  pool_.run(stacks.down.matrix->panels(), kDownGrain, [&](int begin, int end, int thread) {
    for (size_t row = 0; row < static_cast<size_t>(source.rows); ++row) {
      float* sums = stacks.down.out + row * width;
      std::fill(sums + begin * kPanelRows, sums + std::min(width, end * kPanelRows), 0.0F);
    }
    for (const Team& team : teams_) add_panels(team, &team == &teams_.back() ? nullptr : &team + 1, begin, end, thread);
  });
}

}  // namespace caravan::cpu
