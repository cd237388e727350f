// What the shaders of the delta rule share. A cache is [key head][page], and a page is, in floats:
//   inputs  [taps - 1 + kChunkTokens][channel]: a key head's channels are its query, its key and its group's values
//   keys    [kChunkTokens][key_size], as they meet the state
//   tiles   [place in the group][kColumns of the values], from `first_tile`; delta_states.comp has their layout

CONSTANTS(uint pages; uint page_floats; uint first_tile; uint tile_floats; uint heads; uint group; uint key_size;
          uint value_size; uint taps; uint runs; float epsilon; uint first_head;);

const uint kChunkTokens = 16;
const uint kNoPage = ~0u;

READS(0, uint, table);  // each run's first chunk, the count of chunks, and then the chunks

// The tokens that a run has in one chunk.
struct Chunk {
  uint row;
  uint position;
  uint count;
  uint page;  // kNoPage if the next chunk overwrites it
  uint run_position;
  uint earlier_page;  // of the token before the run
};

Chunk chunk_at(uint index) {
  const uint at = runs + 1 + 6 * index;
  return Chunk(table[at], table[at + 1], table[at + 2], table[at + 3], table[at + 4], table[at + 5]);
}

uint head_channels() { return 2 * key_size + group * value_size; }

// From the start of what is bound.
uint page_start(uint head, uint page) { return ((head - first_head) * pages + page) * page_floats; }
uint key_start(uint head, uint page, uint slot) {
  return page_start(head, page) + (taps - 1 + kChunkTokens) * head_channels() + slot * key_size;
}

// Where a channel lies in rows of all heads' inputs.
uint input_index(uint row, uint head, uint channel) {
  const bool is_value = channel >= 2 * key_size;
  const uint size = is_value ? value_size : key_size;
  const uint skipped = is_value ? 2 * key_size : 0;
  const uint within = channel - skipped;
  return (row * head_channels() + skipped) * heads + (within / size * heads + head) * size + within % size;
}
