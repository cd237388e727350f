#include "cpu/matmul.h"

#include <algorithm>

namespace caravan::cpu {
namespace {

constexpr int kEncodeGrain = 4;
// How many rows of panels of gate and up may wait for their product: 32 KB.
constexpr int kGatedRows = 128;

}  // namespace

size_t Matmul::activation_bytes(size_t rows, int columns, bool float_weights) {
  const size_t group_bytes = float_weights ? kMostGroupBytes : kGroupValues + 3 * sizeof(float);
  return (rows + kMostTileTokens) * group_bytes * groups_in(columns);
}

size_t Matmul::scratch_bytes(int threads, int rows, int width, int channels, bool float_weights) {
  return 2 * activation_bytes(rows, width, float_weights) + activation_bytes(rows, channels, float_weights) +
         threads * sizeof(float) * (rows * kPanelRows + std::max(width, 2 * std::max(rows, kGatedRows) * kPanelRows));
}

Activations Matmul::activations_for(const PackedMatrix& matrix, int rows) const {
  return {kernels_.matrix(matrix.shape.type).format, rows, groups_in(matrix.shape.columns)};
}

Activations Matmul::place(const PackedMatrix& matrix, int rows, Pages& memory) const {
  Activations placed = activations_for(matrix, rows);
  memory.reserve(placed.bytes());
  placed.memory = memory.data();
  return placed;
}

Activations Matmul::encode(const Source& source, const PackedMatrix& matrix, Pages& memory) {
  const int columns = matrix.shape.columns;
  const Activations out = place(matrix, source.rows, memory);
  const int padded = out.groups * kGroupValues;
  pool_.run(source.rows, kEncodeGrain, [&](int begin, int end, int thread) {
    scratch_[thread].floats.reserve(padded * sizeof(float));
    auto* staged = scratch_[thread].floats.as<float>();
    std::fill(staged + columns, staged + padded, 0.0F);
    for (int row = begin; row < end; ++row) {
      const float* values = source.values + static_cast<size_t>(row) * columns;
      if (source.norm != nullptr) {
        kernels_.normalize(values, source.norm, source.epsilon, columns, staged);
        values = staged;
      } else if (padded != columns) {
        std::copy_n(values, columns, staged);
        values = staged;
      }
      out.format.encode(values, out.groups, out.at(row, 0), out.group_stride());
    }
  });
  return out;
}

Matmul::GatedInput Matmul::encode(const Source& source, const Gated& weights) {
  const Activations input = encode(source, *weights.gate.matrix, input_);
  const bool shared = weights.up.matrix == nullptr ||
                      kernels_.matrix(weights.up.matrix->shape.type).format.encode == input.format.encode;
  return {input, shared ? input : encode(source, *weights.up.matrix, up_input_)};
}

void Matmul::multiply_panel(const Activations& input, const Target& target, int panel, const std::byte* next_panel,
                            float* out, size_t out_stride, Scratch& scratch) const {
  const PackedMatrix& matrix = *target.matrix;
  const std::byte* weights = matrix.fetch_panel(target.member, panel, scratch.weights);
  scratch.totals.reserve(sizeof(float) * input.rows * kPanelRows);
  kernels_.matrix(matrix.shape.type)
      .multiply({weights, next_panel == nullptr ? weights : next_panel, input.groups, input.memory, input.rows, out,
                 out_stride, scratch.totals.as<float>()});
  if (target.bias == nullptr) return;
  const int first = panel * kPanelRows;
  for (int row = 0; row < input.rows; ++row) {
    kernels_.add(out + row * out_stride, target.bias + static_cast<size_t>(target.member) * matrix.shape.rows + first,
                 std::min(kPanelRows, matrix.shape.rows - first));
  }
}

float* Matmul::stage_panel(const Activations& input, const Target& target, int panel, const std::byte* next_panel,
                           int thread) {
  Scratch& scratch = scratch_[thread];
  scratch.floats.reserve(input.rows * sizeof(float) * kPanelRows);
  multiply_panel(input, target, panel, next_panel, scratch.floats.as<float>(), kPanelRows, scratch);
  return scratch.floats.as<float>();
}

void Matmul::multiply(const Activations& input, std::span<const Target> targets) {
  int panels = 0;
  for (const Target& target : targets) panels += target.matrix->panels();
  pool_.run(panels, 1, [&](int begin, int end, int thread) {
    for (int task = begin; task < end; ++task) {
      const Target* target = targets.data();
      int panel = task;
      for (; panel >= target->matrix->panels(); ++target) panel -= target->matrix->panels();
      const size_t width = target->matrix->shape.rows;
      const size_t first = static_cast<size_t>(panel) * kPanelRows;
      const std::byte* next = target->matrix->panel(target->member, panel + 1);
      if (first + kPanelRows <= width) {
        multiply_panel(input, *target, panel, next, target->out + first, width, scratch_[thread]);
        continue;
      }
      // A kernel writes whole panels, and the last of this matrix is not whole.
      const float* staged = stage_panel(input, *target, panel, next, thread);
      for (size_t row = 0; row < static_cast<size_t>(input.rows); ++row) {
        std::copy_n(staged + row * kPanelRows, width - first, target->out + row * width + first);
      }
    }
  });
}

void Matmul::project(const Source& source, std::span<const Target> targets) {
  if (source.rows == 0) return;
  const auto encoder = [&](const Target& target) { return kernels_.matrix(target.matrix->shape.type).format.encode; };
  while (!targets.empty()) {
    size_t alike = 1;
    while (alike < targets.size() && encoder(targets[alike]) == encoder(targets[0])) ++alike;
    multiply(encode(source, *targets[0].matrix, input_), targets.first(alike));
    targets = targets.subspan(alike);
  }
}

void Matmul::gate_panels(const GatedInput& input, const Gated& weights, int begin, int end, const Activations& middle,
                         int thread) {
  static_assert(kPanelRows == kGroupValues, "a panel of gate and up makes one group of down's input");
  const int count = middle.rows * kPanelRows;
  // Memory is slower when reading hops between two matrices, so with few rows each gives several panels in a row.
  const int most_panels = std::max(1, kGatedRows / middle.rows);
  Scratch& scratch = scratch_[thread];
  scratch.floats.reserve(2 * sizeof(float) * count * most_panels);
  auto* gates = scratch.floats.as<float>();
  float* ups = weights.up.matrix != nullptr ? gates + count * most_panels : nullptr;
  const auto panel_of = [](const Target& target, int panel) { return target.matrix->panel(target.member, panel); };
  for (int first = begin; first < end; first += most_panels) {
    const int last = std::min(end, first + most_panels) - 1;
    const auto multiply_run = [&](const Activations& rows, const Target& target, const std::byte* then, float* out) {
      for (int panel = first; panel <= last; ++panel, out += count) {
        multiply_panel(rows, target, panel, panel < last ? panel_of(target, panel + 1) : then, out, kPanelRows,
                       scratch);
      }
    };
    const std::byte* next_gate = panel_of(weights.gate, last + 1);
    multiply_run(input.gate, weights.gate, ups != nullptr ? panel_of(weights.up, first) : next_gate, gates);
    if (ups != nullptr) multiply_run(input.up, weights.up, next_gate, ups);
    kernels_.gate(weights.activation, gates, ups, count * (last + 1 - first), gates);
    for (int panel = first; panel <= last; ++panel) middle.encode_group(panel, gates + (panel - first) * count);
  }
}

void Matmul::feed_forward(const Source& source, const Gated& weights) {
  if (source.rows == 0) return;
  const GatedInput input = encode(source, weights);
  const Activations middle = place(*weights.down.matrix, source.rows, middle_);
  pool_.run(weights.gate.matrix->panels(), 1,
            [&](int begin, int end, int thread) { gate_panels(input, weights, begin, end, middle, thread); });
  multiply(middle, {&weights.down, 1});
}

}  // namespace caravan::cpu
