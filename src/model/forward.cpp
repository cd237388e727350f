#include "model/forward.h"

namespace caravan {
namespace {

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

void write_all_turns(Shard& shard, const Batch& batch) {
  for (size_t index = 0; index < shard.spec.ropes.size(); ++index) {
    const RopeSpec& rope = shard.spec.ropes[index];
    const size_t width = rope.size;
    std::vector<float> turns(batch.tokens.size() * width);
    size_t row = 0;
    for (const BatchSequence& sequence : batch.sequences) {
      for (int token = 0; token < sequence.rows; ++token) {
        write_turns(rope, shard.ropes[index].frequencies, sequence.first_position + token,
                    std::span(turns).subspan(row++ * width, width));
      }
    }
    shard.backend.write(*shard.ropes[index].turns, turns);
  }
}

}  // namespace

void forward(Shard& shard, const Batch& batch, Collective& ranks) {
  using enum Role;
  Backend& backend = shard.backend;
  Buffer& hidden = *shard.hidden;
  const ModelSpec& spec = shard.spec;
  const int width = spec.width;
  int rows = static_cast<int>(batch.tokens.size());

  const auto normalized = [&](const Buffer* norm) { return Input{&hidden, rows, norm, spec.norm_epsilon}; };
  const auto sum_ranks = [&](Buffer& partial) {
    ranks.start(backend, partial, static_cast<size_t>(rows) * width);
    ranks.finish();
  };
  const auto add_update = [&](const Buffer* bias, const Buffer* norm) {
    sum_ranks(*shard.update);
    backend.add(hidden, {shard.update.get(), bias, norm, spec.norm_epsilon, spec.residual_scale}, rows, width);
  };

  write_all_turns(shard, batch);
  if (shard.embeds()) {
    backend.embed(shard.ends.matrix(embedding), shard.slice.vocabulary.begin, batch.tokens, hidden);
    sum_ranks(hidden);
    backend.scale(hidden, static_cast<size_t>(rows) * width, spec.embedding_scale, 0);
  }

  for (ShardLayer& layer : shard.layers) {
    const int head_size = layer.cache_shape.head_size;
    for (const PageCopy& copy : batch.copies) {
      if (copy.group == layer.cache_group) backend.copy_page(*layer.cache, copy.from, copy.to);
    }
    const Projection heads[] = {{layer.linear(query, query_bias), shard.queries.get()},
                                {layer.linear(key, key_bias), shard.keys.get()},
                                {layer.linear(value, value_bias), shard.values.get()}};
    backend.project(normalized(layer.vector(attention_norm)), heads);
    const RopeSpec& rope = spec.ropes[layer.rope];
    const auto rotate = [&](Buffer& values, int count, Role norm) {
      backend.rotate({&values, count, head_size, layer.vector(norm), spec.norm_epsilon}, rows,
                     {shard.ropes[layer.rope].turns.get(), rope.size, rope.pairing});
    };
    rotate(*shard.queries, layer.attention.heads, query_norm);
    rotate(*shard.keys, layer.cache_shape.kv_heads, key_norm);
    std::vector<Run> runs = runs_of(batch, layer.cache_group, &BatchSequence::rows);
    backend.store(*layer.cache, runs, *shard.keys, *shard.values);

    if (shard.reads_out() && &layer == &shard.layers.back()) {
      // The last keys and values are stored, so rows whose logits nobody wants have nothing more to give.
      const std::vector<int> wanted = readout_rows(batch);
      backend.keep_rows(hidden, wanted, width);
      backend.keep_rows(*shard.queries, wanted, layer.attention.heads * head_size);
      runs = runs_of(batch, layer.cache_group, &BatchSequence::readout_rows);
      rows = static_cast<int>(wanted.size());
    }

    backend.attend(*layer.cache, runs, layer.attention, *shard.queries, *shard.attended);
    const Projection merge_heads[] = {{{&layer.matrix(attention_output)}, shard.update.get()}};
    backend.project({shard.attended.get(), rows}, merge_heads);
    add_update(layer.vector(attention_output_bias), layer.vector(attention_post_norm));

    const Input input = normalized(layer.vector(feed_forward_norm));
    if (layer.routing.router != nullptr) {
      backend.mix_experts(input, layer.routing, layer.feed_forward, *shard.update);
    } else {
      backend.feed_forward(input, layer.feed_forward, *shard.update);
    }
    add_update(layer.vector(down_bias), layer.vector(feed_forward_post_norm));
  }

  if (shard.reads_out()) {
    const Projection head[] = {{{&shard.ends.matrix(spec.tied_output ? embedding : output)}, shard.logits.get()}};
    backend.project(normalized(shard.ends.vector(output_norm)), head);
    backend.scale(*shard.logits, static_cast<size_t>(rows) * shard.slice.vocabulary.size(), 1 / spec.logit_divisor,
                  spec.logit_cap);
  }
}

}  // namespace caravan
