#include "cpu/matmul.h"

#include <algorithm>

namespace caravan::cpu {
namespace {

constexpr int kEncodeGrain = 4;
constexpr int kMostTileTokens = 12;
// How many rows of panels of gate and up may wait for their product: 32 KB.
constexpr int kGatedRows = 128;

}  // namespace

size_t Matmul::scratch_bytes(int threads, int rows, int width, int channels, bool float_weights) {
  const size_t group_bytes = float_weights ? kMostGroupBytes : kGroupValues + 3 * sizeof(float);
  const size_t activations = (rows + kMostTileTokens) * group_bytes * (2 * groups_in(width) + groups_in(channels));
  return activations +
         threads * sizeof(float) * (rows * kPanelRows + std::max(width, 2 * std::max(rows, kGatedRows) * kPanelRows));
}

void Matmul::Activations::reset(const ActivationFormat& new_format, int new_rows, int columns) {
  format = new_format;
  rows = new_rows;
  groups = groups_in(columns);
  memory.reserve(static_cast<size_t>(rows + format.tile_tokens) * groups * format.group_bytes);
}

size_t Matmul::Activations::group_stride() const {
  return static_cast<size_t>(std::min(rows, format.tile_tokens)) * format.group_bytes;
}

std::byte* Matmul::Activations::at(int row, int group) const {
  const int in_tile = row % format.tile_tokens;
  return memory.data() + (static_cast<size_t>(row - in_tile) * groups + in_tile) * format.group_bytes +
         group * group_stride();
}

void Matmul::Activations::encode_group(int group, const float* values) const {
  // A tile's tokens lie side by side within a group.
  for (int row = 0; row < rows; row += format.tile_tokens) {
    format.encode(values + row * kGroupValues, std::min(format.tile_tokens, rows - row), at(row, group),
                  format.group_bytes);
  }
}

void Matmul::encode(const Source& source, const PackedMatrix& matrix, Activations& out) {
  const int columns = matrix.shape.columns;
  out.reset(kernels_.matrix(matrix.shape.type).format, source.rows, columns);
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
}

void Matmul::multiply_panel(const Activations& input, const Target& target, int panel, const std::byte* next_panel,
                            float* out, size_t out_stride, Scratch& scratch) const {
  const PackedMatrix& matrix = *target.matrix;
  scratch.totals.reserve(sizeof(float) * input.rows * kPanelRows);
  kernels_.matrix(matrix.shape.type)
      .multiply({matrix.panel(panel), next_panel, input.groups, input.memory.data(), input.rows, out, out_stride,
                 scratch.totals.as<float>()});
  if (target.bias == nullptr) return;
  const int first = panel * kPanelRows;
  for (int row = 0; row < input.rows; ++row) {
    kernels_.add(out + row * out_stride, target.bias + first, std::min(kPanelRows, matrix.shape.rows - first));
  }
}

void Matmul::multiply(const Activations& input, std::span<const Target> targets) {
  int panels = 0;
  for (const Target& target : targets) panels += target.matrix->panels();
  pool_.run(panels, 1, [&](int begin, int end, int thread) {
    Scratch& scratch = scratch_[thread];
    for (int task = begin; task < end; ++task) {
      const Target* target = targets.data();
      int panel = task;
      for (; panel >= target->matrix->panels(); ++target) panel -= target->matrix->panels();
      const size_t width = target->matrix->shape.rows;
      const size_t first = static_cast<size_t>(panel) * kPanelRows;
      const std::byte* next = target->matrix->panel(panel + 1);
      if (first + kPanelRows <= width) {
        multiply_panel(input, *target, panel, next, target->out + first, width, scratch);
        continue;
      }
      // A kernel writes whole panels, and the last of this matrix is not whole.
      scratch.floats.reserve(input.rows * sizeof(float) * kPanelRows);
      auto* staged = scratch.floats.as<float>();
      multiply_panel(input, *target, panel, next, staged, kPanelRows, scratch);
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
    encode(source, *targets[0].matrix, input_);
    multiply(input_, targets.first(alike));
    targets = targets.subspan(alike);
  }
}

void Matmul::feed_forward(const Source& source, const Target& gate, const Target& up, const Target& down) {
  static_assert(kPanelRows == kGroupValues, "a panel of gate and up makes one group of down's input");
  if (source.rows == 0) return;
  encode(source, *gate.matrix, input_);
  const bool shared = kernels_.matrix(up.matrix->shape.type).format.encode == input_.format.encode;
  if (!shared) encode(source, *up.matrix, up_input_);
  middle_.reset(kernels_.matrix(down.matrix->shape.type).format, source.rows, down.matrix->shape.columns);

  const int count = source.rows * kPanelRows;
  // Memory is slower when reading hops between two matrices, so with few rows each gives several panels in a row.
  const int most_panels = std::max(1, kGatedRows / source.rows);
  pool_.run(gate.matrix->panels(), 1, [&](int begin, int end, int thread) {
    Scratch& scratch = scratch_[thread];
    scratch.floats.reserve(2 * sizeof(float) * count * most_panels);
    auto* gates = scratch.floats.as<float>();
    float* ups = gates + count * most_panels;
    for (int first = begin; first < end; first += most_panels) {
      const int last = std::min(end, first + most_panels) - 1;
      const auto multiply_run = [&](const Activations& input, const Target& target, const std::byte* then, float* out) {
        for (int panel = first; panel <= last; ++panel, out += count) {
          multiply_panel(input, target, panel, panel < last ? target.matrix->panel(panel + 1) : then, out, kPanelRows,
                         scratch);
        }
      };
      multiply_run(input_, gate, up.matrix->panel(first), gates);
      multiply_run(shared ? input_ : up_input_, up, gate.matrix->panel(last + 1), ups);
      kernels_.gate(gates, ups, count * (last + 1 - first));
      for (int panel = first; panel <= last; ++panel) middle_.encode_group(panel, gates + (panel - first) * count);
    }
  });
  multiply(middle_, {&down, 1});
}

}  // namespace caravan::cpu
