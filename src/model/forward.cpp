#include "model/forward.h"

#include <optional>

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
  }

  void attend(ShardLayer& layer) {
    add_update();
    const int head_size = layer.cache_shape.head_size;
    for (const PageCopy& copy : batch_.copies) {
      if (copy.group == layer.cache_group) backend_.copy_page(*layer.cache, copy.from, copy.to);
    }
    const Projection heads[] = {{layer.linear(query, query_bias), lane_.queries.get()},
                                {layer.linear(key, key_bias), shard_.keys.get()},
                                {layer.linear(value, value_bias), shard_.values.get()}};
    backend_.project(normalized(layer.vector(attention_norm)), heads);
    const RopeSpec& rope = spec_.ropes[layer.rope];
    const auto rotate = [&](Buffer& values, int count, Role norm) {
      backend_.rotate({&values, count, head_size, layer.vector(norm), spec_.norm_epsilon}, rows_,
                      {lane_.turns[layer.rope].get(), rope.size, rope.pairing});
    };
    rotate(*lane_.queries, layer.attention.heads, query_norm);
    rotate(*shard_.keys, layer.cache_shape.kv_heads, key_norm);
    std::vector<Run> runs = runs_of(batch_, layer.cache_group, &BatchSequence::rows);
    backend_.store(*layer.cache, runs, *shard_.keys, *shard_.values);

    if (shard_.reads_out() && &layer == &shard_.layers.back()) {
      // The last keys and values are stored, so rows whose logits nobody wants have nothing more to give.
      const std::vector<int> wanted = readout_rows(batch_);
      backend_.keep_rows(*lane_.hidden, wanted, spec_.width);
      backend_.keep_rows(*lane_.queries, wanted, layer.attention.heads * head_size);
      runs = runs_of(batch_, layer.cache_group, &BatchSequence::readout_rows);
      rows_ = static_cast<int>(wanted.size());
    }

    backend_.attend(*layer.cache, runs, layer.attention, *lane_.queries, *shard_.attended);
    const Projection merge_heads[] = {{{&layer.matrix(attention_output)}, lane_.update.get()}};
    backend_.project({shard_.attended.get(), rows_}, merge_heads);
    sum_update(layer.vector(attention_output_bias), layer.vector(attention_post_norm));
  }

  void feed_forward(const ShardLayer& layer) {
    add_update();
    const Input input = normalized(layer.vector(feed_forward_norm));
    if (layer.routing.router != nullptr) {
      backend_.mix_experts(input, layer.routing, layer.feed_forward, *lane_.update);
    } else {
      backend_.feed_forward(input, layer.feed_forward, *lane_.update);
    }
    sum_update(layer.vector(down_bias), layer.vector(feed_forward_post_norm));
  }

  void leave() {
    add_update();
    if (!shard_.reads_out()) return;
    lane_.readout_rows = rows_;
    lane_.reads_hidden = batch_.reads_hidden;
    if (batch_.reads_hidden) {
      backend_.scale(*lane_.update, floats(), 0, 0);
      backend_.add(*lane_.update, {lane_.hidden.get(), nullptr, shard_.ends.vector(output_norm), spec_.norm_epsilon},
                   rows_, spec_.width);
      return;
    }
    const Projection head[] = {{{&shard_.ends.matrix(spec_.tied_output ? embedding : output)}, lane_.logits.get()}};
    backend_.project(normalized(shard_.ends.vector(output_norm)), head);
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

  void sum_update(const Buffer* bias, const Buffer* norm) {
    ranks_.start(backend_, *lane_.update, floats());
    update_ = {lane_.update.get(), bias, norm, spec_.norm_epsilon, spec_.residual_scale};
  }

  void add_update() {
    if (!update_) return;
    ranks_.finish();
    backend_.add(*lane_.hidden, *update_, rows_, spec_.width);
    update_.reset();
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
  std::optional<Update> update_;  // whose sum is under way
};

void run(Shard& shard, const Batch& batch, std::span<Pass> passes) {
  for (Pass& pass : passes) pass.enter();
  for (ShardLayer& layer : shard.layers) {
    for (Pass& pass : passes) pass.attend(layer);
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
  const size_t floats = batch.tokens.size() * shard.spec.width;
  shard.backend.embed(shard.ends.matrix(Role::embedding), shard.slice.vocabulary.begin, batch.tokens, *lane.hidden);
  ranks.start(shard.backend, *lane.hidden, floats);
  ranks.finish();
  shard.backend.scale(*lane.hidden, floats, shard.spec.embedding_scale, 0);
}

void forward(Shard& shard, const Batch& batch, Collective& ranks) {
  for (Lane& lane : shard.lanes) lane.readout_rows = 0;
  if (shard.lanes.size() == 1 || std::ssize(batch.tokens) < kLeastRowsToHalve) {
    Pass whole(shard, shard.lanes[0], batch, ranks);
    return run(shard, batch, {&whole, 1});
  }
  // One half is computed while the other's sums travel.
  const auto [early, late] = halves_of(batch);
  Pass passes[] = {{shard, shard.lanes[0], early, ranks}, {shard, shard.lanes[1], late, ranks}};
  run(shard, batch, passes);
}

}  // namespace caravan
