#include "model/forward.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>
#include <utility>

namespace caravan {
namespace {

// Below this, a second reading of the weights costs more than the transfer that it hides.
constexpr int kLeastRowsToHalve = 64;

// Each sequence's last `counted` rows, packed together.
std::vector<Run> runs_of(const Batch& batch, int cache_group, int BatchSequence::*counted) {
  std::vector<Run> runs;
  int row = 0;
  for (const BatchSequence& sequence : batch.sequences) {
    const int rows = sequence.*counted;
    runs.push_back({row, rows, sequence.first_position + sequence.rows - rows, sequence.pages[cache_group]});
    row += rows;
  }
  return runs;
}

std::vector<int> readout_rows(const Batch& batch) {
  std::vector<int> rows;
  int end = 0;
  for (const BatchSequence& sequence : batch.sequences) {
    end += sequence.rows;
    for (int row = end - sequence.readout_rows; row < end; ++row) rows.push_back(row);
  }
  return rows;
}

Norm layer_norm(const ModelSpec& spec, const Weights& weights, Role role, Role bias) {
  return {weights.vector(role), spec.norm_epsilon, weights.vector(bias), true};
}

// Row i of `out` is the token's row of a table that the ranks have cut by the vocabulary.
void look_up(Shard& shard, Role table, const Batch& batch, Collective& ranks, Buffer& out) {
  const Matrix& matrix = shard.ends.matrix(table);
  shard.backend.embed(matrix, shard.slice.vocabulary.begin, batch.tokens, out);
  ranks.start(shard.backend, out, batch.tokens.size() * matrix.shape.columns);
  ranks.finish();
}

// A batch on its way through a shard. Each step leaves its sum over the ranks under way, and the next step takes it.
class Pass {
 public:
  using enum Role;

  Pass(Shard& shard, Lane& lane, const Batch& batch, Collective& ranks)
      : shard_(shard),
        spec_(shard.spec),
        backend_(shard.backend),
        lane_(lane),
        batch_(batch),
        ranks_(ranks),
        rows_(static_cast<int>(batch.tokens.size())) {}

  void enter() {
    write_all_turns();
    if (shard_.embeds()) embed(shard_, lane_, batch_, ranks_);
    if (spec_.layer_input_size > 0) make_layer_inputs();
  }

  void mix_tokens(ShardLayer& layer) {
    add_update();
    for (const PageCopy& copy : batch_.copies) {
      if (copy.group == layer.cache_group && layer.spec.has_cache())
        backend_.copy_page(*layer.cache, copy.from, copy.to);
    }
    layer.spec.is_recurrent() ? recur(layer) : attend(layer);
    project({shard_.attended.get(), rows_}, layer.matrix(attention_output), *lane_.update);
    sum_update(layer.vector(attention_output_bias), layer.vector(attention_post_norm),
               layer_norm(spec_, layer, attention_sum_norm, attention_sum_norm_bias));
  }

  void feed_forward(const ShardLayer& layer) {
    add_update();
    const bool has_experts = layer.routing.router != nullptr;
    if (has_experts) {
      mix_experts(layer);
    } else {
      backend_.feed_forward(normalized(layer.vector(feed_forward_norm)), layer.feed_forward, *lane_.update);
    }
    sum_update(has_experts ? nullptr : layer.vector(down_bias), layer.vector(feed_forward_post_norm),
               layer_norm(spec_, layer, feed_forward_sum_norm, feed_forward_sum_norm_bias));
    ending_ = &layer;
  }

  void leave() {
    add_update();
    if (!shard_.reads_out()) return;
    lane_.readout_rows = rows_;
    lane_.reads_hidden = batch_.reads_hidden;
    const Buffer* norm = shard_.ends.vector(output_norm);
    if (batch_.reads_hidden) {
      if (norm != nullptr) backend_.normalize(*lane_.hidden, {norm, spec_.norm_epsilon}, rows_, spec_.width);
      return;
    }
    project(normalized(norm), shard_.ends.matrix(spec_.tied_output ? embedding : output), *lane_.logits);
    backend_.scale(*lane_.logits, static_cast<size_t>(rows_) * shard_.slice.vocabulary.size(), 1 / spec_.logit_divisor,
                   spec_.logit_cap);
  }

  // No sum may be under way, in any lane.
  void measure_attention() {
    const ShardLayer& layer = shard_.layers.back();
    std::vector<Run> runs = runs_of(batch_, layer.cache_group, &BatchSequence::readout_rows);
    for (size_t index = 0; index < runs.size(); ++index) {
      if (!batch_.sequences[index].reads_attention) runs[index].rows = 0;
    }
    shard_.meter->measure(*layer.cache, runs, layer.attention, *lane_.queries, rows_, ranks_);
  }

 private:
  size_t floats() const { return static_cast<size_t>(rows_) * spec_.width; }
  Input normalized(const Buffer* norm) const { return {lane_.hidden.get(), rows_, norm, spec_.norm_epsilon}; }

  int layer_inputs_width() const { return spec_.layer_input_size * shard_.slice.layers.size(); }
  void project(const Input& input, const Matrix& matrix, Buffer& out) {
    const Projection only[] = {{{&matrix}, &out}};
    backend_.project(input, only);
  }

  void attend(ShardLayer& layer) {
    const int head_size = layer.cache_shape.head_size;
    const int kv_heads = layer.cache_shape.kv_heads;
    Projection heads[] = {{layer.linear(query, query_bias), lane_.queries.get()},
                          {layer.linear(attention_gate, attention_gate_bias), shard_.gates.get()},
                          {layer.linear(key, key_bias), shard_.keys.get()},
                          {layer.linear(value, value_bias), shard_.values.get()}};
    const auto absent =
        std::ranges::remove_if(heads, [](const Projection& one) { return one.weights.matrix == nullptr; });
    backend_.project(normalized(layer.vector(attention_norm)), {heads, absent.begin()});
    rotate(layer, *lane_.queries, layer.attention.heads, query_norm);
    if (layer.spec.has_cache()) {
      if (layer.spec.keys_are_values)
        backend_.copy(*shard_.keys, *shard_.values, static_cast<size_t>(rows_) * kv_heads * head_size);
      if (layer.spec.value_norm)
        backend_.normalize(*shard_.values, {nullptr, spec_.norm_epsilon}, rows_ * kv_heads, head_size);
      rotate(layer, *shard_.keys, kv_heads, key_norm);
      backend_.store(*layer.cache, runs_of(batch_, layer.cache_group, counted_), *shard_.keys, *shard_.values);
      if (is_last_to_store(layer)) keep_readout_rows(layer);
    }
    backend_.attend(*layer.cache, runs_of(batch_, layer.cache_group, counted_), layer.attention, *lane_.queries,
                    *shard_.attended);
    if (const int width = layer.attention.heads * head_size; layer.spec.gated_heads) {
      backend_.gate({Activation::sigmoid, shard_.gates.get(), width, shard_.attended.get(), width}, *shard_.attended,
                    rows_, width);
    }
  }

  void rotate(const ShardLayer& layer, Buffer& values, int count, Role norm) {
    if (layer.spec.rope == kNoRope) return;
    const RopeSpec& rope = spec_.ropes[layer.spec.rope];
    backend_.rotate({&values, count, layer.spec.head_size, layer.vector(norm), spec_.norm_epsilon}, rows_,
                    {lane_.turns[layer.spec.rope].get(), rope.size, rope.pairing});
  }

  bool is_last_to_store(const ShardLayer& layer) const {
    return std::none_of(spec_.layers.begin() + layer.index + 1, spec_.layers.end(),
                        [](const LayerSpec& later) { return later.has_cache(); });
  }

  // Rows whose logits nobody wants have nothing more to give.
  void keep_readout_rows(const ShardLayer& layer) {
    const std::vector<int> wanted = readout_rows(batch_);
    const int heads_width = layer.attention.heads * layer.spec.head_size;
    backend_.keep_rows(*lane_.hidden, wanted, spec_.width);
    backend_.keep_rows(*lane_.queries, wanted, heads_width);
    if (layer.spec.gated_heads) backend_.keep_rows(*shard_.gates, wanted, heads_width);
    if (spec_.layer_input_size > 0) backend_.keep_rows(*lane_.layer_inputs, wanted, layer_inputs_width());
    for (size_t index = 0; &layer != &shard_.layers.back() && index < spec_.ropes.size(); ++index) {
      backend_.keep_rows(*lane_.turns[index], wanted, spec_.ropes[index].size);
    }
    counted_ = &BatchSequence::readout_rows;
    rows_ = static_cast<int>(wanted.size());
  }

  void recur(ShardLayer& layer) {
    const Projection inputs[] = {{{&layer.matrix(delta_input)}, lane_.queries.get()},
                                 {{&layer.matrix(attention_gate)}, shard_.gates.get()},
                                 {{&layer.matrix(delta_strength)}, shard_.keys.get()},
                                 {{&layer.matrix(delta_decay)}, shard_.values.get()}};
    backend_.project(normalized(layer.vector(attention_norm)), inputs);
    backend_.recur(
        *layer.cache, runs_of(batch_, layer.cache_group, counted_),
        {lane_.queries.get(), shard_.gates.get(), shard_.keys.get(), shard_.values.get(), layer.vector(delta_taps),
         layer.vector(delta_rate), layer.vector(delta_decay_bias), layer.vector(delta_norm), spec_.norm_epsilon},
        *shard_.attended);
  }

  void mix_experts(const ShardLayer& layer) {
    const ExpertSpec& experts = layer.spec.experts;
    const Input input = normalized(layer.vector(feed_forward_norm));
    if (experts.shared_channels == 0)
      return backend_.mix_experts(input, layer.routing, layer.feed_forward, *lane_.update);
    backend_.mix_experts(experts.normed_apart ? normalized(layer.vector(experts_norm)) : input, layer.routing,
                         layer.feed_forward, *lane_.mixture);
    // Norms need whole sums, so the two then travel apart.
    if (experts.normed_apart) ranks_.start(backend_, *lane_.mixture, floats());
    backend_.feed_forward(input, layer.shared_expert, *lane_.update);
    if (experts.normed_apart) return;
    project(input, layer.matrix(shared_weight), *shard_.gates);
    backend_.gate({Activation::sigmoid, shard_.gates.get(), 1, lane_.update.get(), spec_.width}, *lane_.update, rows_,
                  spec_.width);
    backend_.add(*lane_.update, {lane_.mixture.get()}, rows_, spec_.width);
  }

  // The mean of two, but for a factor of root 2: the token's own values, and a normalised projection of its embedding.
  void make_layer_inputs() {
    const int size = spec_.layer_input_size;
    const int width = layer_inputs_width();
    look_up(shard_, layer_embedding, batch_, ranks_, *lane_.layer_inputs);
    backend_.scale(*lane_.layer_inputs, static_cast<size_t>(rows_) * width, std::sqrt(static_cast<float>(size) / 2), 0);
    project({lane_.embedded.get(), rows_}, shard_.ends.matrix(layer_projection), *shard_.gates);
    // The projection is meant to be divided by the root of the width, which only the norm's epsilon would notice.
    backend_.add(*lane_.layer_inputs,
                 {shard_.gates.get(), nullptr, shard_.ends.vector(layer_projection_norm),
                  spec_.norm_epsilon * static_cast<float>(spec_.width), std::numbers::sqrt2_v<float> / 2},
                 rows_ * shard_.slice.layers.size(), size);
  }

  // Every rank does all of this, since its matrices are small.
  void add_layer_input(const ShardLayer& layer) {
    const int size = spec_.layer_input_size;
    project({lane_.hidden.get(), rows_}, layer.matrix(layer_input_gate), *shard_.gates);
    backend_.gate({layer.spec.activation, shard_.gates.get(), size, lane_.layer_inputs.get(), layer_inputs_width(),
                   (layer.index - shard_.slice.layers.begin) * size},
                  *shard_.gates, rows_, size);
    project({shard_.gates.get(), rows_}, layer.matrix(layer_input_output), *lane_.update);
    backend_.add(*lane_.hidden, {lane_.update.get(), nullptr, layer.vector(layer_input_norm), spec_.norm_epsilon},
                 rows_, spec_.width);
  }

  void sum_update(const Buffer* bias, const Buffer* norm, const Norm& of_sum) {
    ranks_.start(backend_, *lane_.update, floats());
    update_ = {lane_.update.get(), bias, norm, spec_.norm_epsilon, spec_.residual_scale};
    sum_norm_ = of_sum;
  }

  void add_update() {
    if (!update_) return;
    const ShardLayer* ended = std::exchange(ending_, nullptr);
    ranks_.finish();
    if (ended != nullptr && ended->spec.experts.normed_apart) {
      ranks_.finish();
      backend_.normalize(*lane_.update, {ended->vector(shared_post_norm), spec_.norm_epsilon}, rows_, spec_.width);
      backend_.add(*lane_.update, {lane_.mixture.get(), nullptr, ended->vector(experts_post_norm), spec_.norm_epsilon},
                   rows_, spec_.width);
    }
    backend_.add(*lane_.hidden, *std::exchange(update_, std::nullopt), rows_, spec_.width);
    if (sum_norm_.weights != nullptr) backend_.normalize(*lane_.hidden, sum_norm_, rows_, spec_.width);
    if (ended == nullptr) return;
    if (spec_.layer_input_size > 0) add_layer_input(*ended);
    backend_.scale(*lane_.hidden, floats(), ended->output_scale, 0);
  }

  void write_all_turns() {
    for (size_t index = 0; index < spec_.ropes.size(); ++index) {
      const size_t width = spec_.ropes[index].size;
      std::vector<float> turns(rows_ * width);
      size_t row = 0;
      for (const BatchSequence& sequence : batch_.sequences) {
        for (int token = 0; token < sequence.rows; ++token) {
          write_turns(spec_.ropes[index], shard_.frequencies[index], sequence.first_position + token,
                      std::span(turns).subspan(row++ * width, width));
        }
      }
      backend_.write(*lane_.turns[index], turns);
    }
  }

  Shard& shard_;
  const ModelSpec& spec_;
  Backend& backend_;
  Lane& lane_;
  const Batch& batch_;
  Collective& ranks_;
  int rows_;
  int BatchSequence::*counted_ = &BatchSequence::rows;  // the rows that are left
  std::optional<Update> update_;                        // whose sum is under way
  Norm sum_norm_;                                       // that follows it, if it has weights
  const ShardLayer* ending_ = nullptr;                  // that ends with it
};

void run(Shard& shard, const Batch& batch, std::span<Pass> passes) {
  for (Pass& pass : passes) pass.enter();
  for (ShardLayer& layer : shard.layers) {
    for (Pass& pass : passes) pass.mix_tokens(layer);
    for (Pass& pass : passes) pass.feed_forward(layer);
  }
  for (Pass& pass : passes) pass.leave();
  if (!shard.reads_out()) return;
  shard.meter->clear();
  if (!batch.reads_attention()) return;
  for (Pass& pass : passes) pass.measure_attention();
}

}  // namespace

void embed(Shard& shard, Lane& lane, const Batch& batch, Collective& ranks) {
  const ModelSpec& spec = shard.spec;
  const int rows = static_cast<int>(batch.tokens.size());
  const size_t floats = batch.tokens.size() * spec.width;
  look_up(shard, Role::embedding, batch, ranks, *lane.hidden);
  shard.backend.scale(*lane.hidden, floats, spec.embedding_scale, 0);
  if (spec.layer_input_size > 0) shard.backend.copy(*lane.hidden, *lane.embedded, floats);
  if (!spec.is_encoder) return;

  std::vector<Token> positions;
  for (const BatchSequence& sequence : batch.sequences) {
    for (int row = 0; row < sequence.rows; ++row) positions.push_back(spec.ropes.empty() ? row : -1);
  }
  // With RoPE there is no table of positions, and no table has a row -1, so those rows are zeros.
  shard.backend.embed(shard.ends.matrix(spec.ropes.empty() ? Role::position_embedding : Role::embedding), 0, positions,
                      *lane.update);
  shard.backend.add(*lane.hidden, {lane.update.get(), shard.ends.vector(Role::type_embedding)}, rows, spec.width);
  shard.backend.normalize(*lane.hidden, layer_norm(spec, shard.ends, Role::embedding_norm, Role::embedding_norm_bias),
                          rows, spec.width);
}

void forward(Shard& shard, const Batch& batch, Collective& ranks) {
  for (Lane& lane : shard.lanes) lane.readout_rows = 0;
  if (shard.lanes.size() == 1 || shard.spec.is_encoder || std::ssize(batch.tokens) < kLeastRowsToHalve) {
    Pass whole(shard, shard.lanes[0], batch, ranks);
    return run(shard, batch, {&whole, 1});
  }
  // One half is computed while the other's sums travel.
  const auto [early, late] = halves_of(batch);
  Pass passes[] = {{shard, shard.lanes[0], early, ranks}, {shard, shard.lanes[1], late, ranks}};
  run(shard, batch, passes);
}

}  // namespace caravan
