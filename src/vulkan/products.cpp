#include "vulkan/products.h"

#include <algorithm>
#include <optional>

#include "quant/decode.h"

namespace caravan::vulkan {
namespace {

// These follow the shaders.
constexpr uint32_t kFewSlots = 8;
constexpr uint32_t kTileSide = 64;
constexpr uint32_t kEncodedAtOnce = 1024;
constexpr uint32_t kEmbedThreads = 64;
constexpr uint32_t kBlendThreads = 256;
constexpr uint64_t kChoiceBytes = 8;
enum class Preparation : uint32_t { plain, norm, gate, lone_gate };

uint64_t encoded_bytes(uint64_t rows, uint64_t width, bool quantizes) {
  return rows * (quantizes ? parts_of(width, 32) * uint64_t{48} : parts_of(width, 8) * uint64_t{32});
}

// Tiles that are mostly empty would leave more of a GPU idle than a second reading of the weights costs.
uint32_t team_slots_for(uint32_t slots) { return slots <= 1 ? 1 : slots <= 2 * kFewSlots ? kFewSlots : kTileSide; }

uint64_t team_bytes(uint64_t teams, uint64_t slots) { return (3 * teams + slots) * sizeof(uint32_t); }

Shader product_shader(uint32_t team_slots, bool integer_dot) {
  if (team_slots == kTileSide) return integer_dot ? Shader::product_tiles_dot : Shader::product_tiles;
  return integer_dot ? Shader::product_rows_dot : Shader::product_rows;
}

const GpuMatrix& on_gpu(const Matrix* matrix) { return *static_cast<const GpuMatrix*>(matrix); }

}  // namespace

struct Products::Source {
  explicit Source(const Input& input)
      : values(view_of(input.values)),
        rows(input.rows),
        preparation(input.norm != nullptr ? Preparation::norm : Preparation::plain),
        factors(view_of(input.norm)),
        epsilon(input.epsilon) {}
  Source(const View& gates, const View& ups, uint32_t count, const FeedForward& weights)
      : values(gates),
        rows(count),
        preparation(weights.up.matrix != nullptr ? Preparation::gate : Preparation::lone_gate),
        factors(ups),
        activation(weights.activation) {}

  View values;
  uint32_t rows;
  Preparation preparation;
  View factors;
  float epsilon = 0;
  Activation activation{};
  std::optional<bool> is_quantized;  // the form that encoded_ holds it in
};

struct Products::Slots {
  uint32_t count = 0;
  uint32_t team_slots = team_slots_for(count);
  uint32_t listed_teams = 0;
  View teams;
};

Products::Products(Recorder& recorder, const Workload& workload)
    : recorder_(recorder),
      encoded_(recorder.allocator),
      gates_(recorder.allocator),
      ups_(recorder.allocator),
      scores_(recorder.allocator),
      choices_(recorder.allocator),
      teams_(recorder.allocator),
      answers_(recorder.allocator) {
  const auto sizes = scratch_bytes(workload);
  size_t index = 0;
  for (Scratch* scratch : {&encoded_, &gates_, &ups_, &scores_, &choices_, &teams_, &answers_}) {
    scratch->reserve(sizes[index++]);
  }
}

std::array<uint64_t, 7> Products::scratch_bytes(const Workload& workload) {
  const uint64_t rows = workload.rows;
  const uint64_t choices = rows * workload.used_experts;
  const uint64_t slots = std::max(rows, choices);
  const bool quantizes = !workload.float_weights;
  // A router reads floats, whatever the experts do.
  const uint64_t encoded = std::max({encoded_bytes(rows, workload.width, true),
                                     encoded_bytes(rows, workload.width, quantizes && workload.experts == 0),
                                     encoded_bytes(slots, workload.channels, quantizes)});
  const uint64_t middle = slots * workload.channels * sizeof(float);
  return {encoded,
          middle,
          middle,
          rows * workload.experts * sizeof(float),
          choices * kChoiceBytes,
          team_bytes(choices, choices),
          choices * workload.width * sizeof(float)};
}

void Products::embed(const GpuMatrix& table, Token first_token, std::span<const Token> tokens, const View& out) {
  const uint32_t columns = table.shape.columns;
  const View all = out.floats(tokens.size() * columns);
  std::vector<int32_t> rows;
  for (const Token token : tokens) {
    rows.push_back(token >= first_token && token - first_token < table.shape.rows ? token - first_token : -1);
  }
  if (std::ranges::count(rows, -1) > 0) recorder_.clear(all);

  if (table.reader()) {
    std::vector<std::byte> stored(row_bytes(table.shape.type, columns));
    for (size_t index = 0; index < rows.size(); ++index) {
      if (rows[index] < 0) continue;
      table.reader()(0, rows[index], stored);
      std::byte* values = recorder_.upload(all.part(index * columns * sizeof(float), columns * sizeof(float))).data();
      decode(table.shape.type, stored.data(), {reinterpret_cast<float*>(values), columns});
    }
    return;
  }
  const View wanted = recorder_.table(rows);
  table.for_pieces([&](const MatrixPiece& piece) {
    const struct {
      std::array<int8_t, 16> codebook;
      uint32_t panel_quads, groups, columns, first_panel, end_panel;
    } constants{table.codebook(),     static_cast<uint32_t>(table.packing.panel_bytes / 16),
                table.packing.groups, columns,
                piece.first_panel,    piece.end_panel};
    recorder_.dispatch(table.kernel(Shader::embed),
                       {{parts_of(table.packing.groups, kEmbedThreads), static_cast<uint32_t>(rows.size()), 1}},
                       constants, {{piece.view}, {piece.view}, {wanted}, written(all)});
  });
}

View Products::encoded(Source& source, const GpuMatrix& matrix) {
  const bool quantizes = is_quantized(matrix.shape.type);
  const uint32_t width = matrix.shape.columns;
  const View out = encoded_.reserve(encoded_bytes(source.rows, width, quantizes));
  if (source.is_quantized == quantizes) return out;
  source.is_quantized = quantizes;
  const struct {
    uint32_t rows, width, quantizes;
    Preparation stage;
    Activation activation;
    float epsilon;
  } constants{source.rows, width, quantizes, source.preparation, source.activation, source.epsilon};
  recorder_.dispatch({Shader::encode}, {{parts_of(width, kEncodedAtOnce), source.rows, 1}}, constants,
                     {{source.values.floats(uint64_t{source.rows} * width)}, {source.factors}, written(out)});
  return out;
}

void Products::multiply(Source& source, const Linear& weights, const Slots& slots, const View& out) {
  const GpuMatrix& matrix = on_gpu(weights.matrix);
  const uint32_t rows = matrix.shape.rows;
  if (rows == 0 || slots.count == 0) return;
  const View inputs = encoded(source, matrix);
  const bool integer_dot = recorder_.limits.integer_dot && is_quantized(matrix.shape.type);
  const Kernel kernel = matrix.kernel(product_shader(slots.team_slots, integer_dot), slots.team_slots);
  const uint32_t workgroup_panels = slots.team_slots == kTileSide ? kTileSide / kPanelRows : 1;
  const bool is_listed = slots.listed_teams > 0;

  // Logits for a whole batch can be more than one binding holds, and a large batch more than one submission should.
  const uint64_t slot_bytes = uint64_t{rows} * sizeof(float);
  const uint64_t most_slots = std::min((recorder_.limits.binding_bytes - kBindingAlignment) / slot_bytes,
                                       kMostWork / rows / std::max(1, matrix.shape.columns));
  uint64_t step = is_listed ? slots.count : std::clamp<uint64_t>(most_slots, 1, slots.count);
  if (step < slots.count && step > slots.team_slots) step -= step % slots.team_slots;

  if (is_listed) recorder_.counters.weight_bytes += matrix.packing.panel_bytes * matrix.member_panels * slots.count;
  matrix.for_pieces([&](const MatrixPiece& piece) {
    // Only the device knows which experts were chosen, so there every piece is offered to every team.
    const uint32_t first_x = is_listed ? 0 : piece.first_panel / workgroup_panels;
    const uint32_t end_x = parts_of(is_listed ? matrix.member_panels : piece.end_panel, workgroup_panels);
    for (uint32_t first = 0; first < slots.count; first += step) {
      const uint32_t count = std::min<uint64_t>(step, slots.count - first);
      const uint32_t teams = is_listed ? slots.listed_teams : parts_of(count, slots.team_slots);
      const uint64_t slack = first * slot_bytes % kBindingAlignment;
      const struct {
        std::array<int8_t, 16> codebook;
        uint32_t panel_quads, groups, rows, first_panel, end_panel, has_bias, input_slots, slots_per_input, first_slot,
            end_slot, first_out, listed_teams;
      } constants{matrix.codebook(),
                  static_cast<uint32_t>(matrix.packing.panel_bytes / 16),
                  matrix.packing.groups,
                  rows,
                  piece.first_panel,
                  piece.end_panel,
                  weights.bias != nullptr,
                  source.rows,
                  slots.count / source.rows,
                  first,
                  first + count,
                  static_cast<uint32_t>(slack / sizeof(float)),
                  slots.listed_teams};
      recorder_.charge(uint64_t{piece.end_panel - piece.first_panel} * kPanelRows * matrix.shape.columns * count /
                       matrix.shape.members);
      recorder_.dispatch(kernel, {{end_x - first_x, teams, 1}, first_x}, constants,
                         {{piece.view},
                          {piece.view},
                          {inputs},
                          {view_of(weights.bias)},
                          {slots.teams},
                          written(out.part(first * slot_bytes - slack, count * slot_bytes + slack))});
      if (!is_listed) recorder_.counters.weight_bytes += piece.view.bytes * teams;
    }
  });
}

void Products::project(const Input& input, std::span<const Projection> projections) {
  Source source(input);
  for (const Projection& projection : projections) {
    multiply(source, projection.weights, {source.rows}, view_of(projection.out));
  }
}

void Products::gate_and_lower(Source& source, const FeedForward& weights, const Slots& slots, const View& out) {
  const uint64_t bytes = uint64_t{slots.count} * weights.gate.matrix->shape.rows * sizeof(float);
  Source middle(gates_.reserve(bytes), ups_.reserve(bytes), slots.count, weights);
  multiply(source, weights.gate, slots, middle.values);
  if (weights.up.matrix != nullptr) multiply(source, weights.up, slots, middle.factors);
  multiply(middle, {weights.down, weights.down_bias}, slots, out);
}

void Products::feed_forward(const Input& input, const FeedForward& weights, const View& out) {
  Source source(input);
  gate_and_lower(source, weights, {source.rows}, out);
}

void Products::mix_experts(const Input& input, const Routing& routing, const FeedForward& experts, const View& out) {
  Source source(input);
  const uint32_t all = routing.router->shape.rows;
  const uint32_t used = routing.used;
  const uint32_t members = experts.down->shape.members;
  const uint32_t width = experts.down->shape.rows;
  const View sums = out.floats(uint64_t{source.rows} * width);
  if (source.rows == 0 || members == 0) return recorder_.clear(sums);

  // Teams are sized for an expert's usual share of the rows, and a busier one gets several.
  Slots slots{source.rows * used, team_slots_for(source.rows == 1 ? 1 : std::max(2U, source.rows * used / all))};
  slots.listed_teams = std::min(slots.count, members + slots.count / slots.team_slots);
  slots.teams = teams_.reserve(team_bytes(slots.listed_teams, slots.count));
  const View scores = scores_.reserve(uint64_t{source.rows} * all * sizeof(float));
  const View choices = choices_.reserve(slots.count * kChoiceBytes);
  const View answers = answers_.reserve(uint64_t{slots.count} * width * sizeof(float));

  Source normed_apart({input.values, input.rows, routing.norm, input.epsilon});
  multiply(routing.norm != nullptr ? normed_apart : source, {routing.router, routing.bias}, {source.rows}, scores);
  const struct {
    uint32_t experts, used, normalized;
    int32_t first_expert;
    uint32_t members, has_scales;
    float factor;
  } constants{all, used, routing.normalized, routing.first_expert, members, routing.scales != nullptr, routing.factor};
  recorder_.dispatch({Shader::route}, {{source.rows, 1, 1}}, constants,
                     {{scores}, written(choices), {view_of(routing.scales)}});
  recorder_.dispatch({Shader::teams}, {{1, 1, 1}},
                     std::array{slots.count, members, slots.team_slots, slots.listed_teams},
                     {{choices}, written(slots.teams)});
  gate_and_lower(source, experts, slots, answers);
  recorder_.dispatch({Shader::blend}, {{parts_of(width, kBlendThreads), source.rows, 1}}, std::array{width, used},
                     {{choices}, {answers}, written(sums)});
}

}  // namespace caravan::vulkan
