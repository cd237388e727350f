// One channel's inputs around a chunk. The shader declares `inputs` and `cache`.

// `own` is the channel's input_index at the chunk's first row. A position may be up to taps - 1 before the run.
float input_at(Chunk chunk, uint head, uint channel, uint own, int position) {
  if (position < 0) return 0;
  if (position >= int(chunk.run_position)) return inputs[own + (position - chunk.position) * heads * head_channels()];
  const uint earlier_start = (chunk.run_position - 1) / kChunkTokens * kChunkTokens;
  return cache[page_start(head, chunk.earlier_page) + (position + taps - 1 - earlier_start) * head_channels() +
               channel];
}
