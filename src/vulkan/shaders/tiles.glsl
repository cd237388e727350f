// How the work of attention is cut. A run's queries for one KV head are numbered token * group + place in the
// group, and a tile is up to kQueries of them. A span is kSpan positions, aligned.

CONSTANTS(uint pages; uint first_kv_head; uint size; uint heads; uint group; uint group_offset; uint window;
          float scale; float cap; uint first_tile; uint round_heads; uint has_sinks;);

#include "pages.glsl"

layout(constant_id = 2) const uint kQueries = 4;
const uint kSpan = 128;
// A sum in a fixed order would wait for each load in turn, so this many are made first.
const uint kLoadsAtOnce = 8;

READS(3, uint, table);  // the tiles, and then their page numbers

struct Tile {
  uint first_row;  // these four are its run's
  uint first_position;
  uint pages;      // where in the table position 0's page would be
  uint least_end;  // of what a query sees: the run's end if it sees ahead, or else 0
  uint first_query;
  uint count;
  uint first_result;
};

Tile tile_at(uint index) {
  const uint at = 7 * (first_tile + index);
  return Tile(table[at], table[at + 1], table[at + 2], table[at + 3], table[at + 4], table[at + 5], table[at + 6]);
}

uint position_of(Tile tile, uint query) { return tile.first_position + (tile.first_query + query) / group; }
uint first_seen(uint position) { return window == 0 || position < window ? 0 : position + 1 - window; }
uint first_key(Tile tile) { return first_seen(tile.first_position + tile.first_query / group); }
uint end_seen(Tile tile, uint position) { return max(position + 1, tile.least_end); }
uint end_key(Tile tile) { return end_seen(tile, position_of(tile, tile.count - 1)); }

// `heads` or more for a query that this device does not have.
uint head_of(Tile tile, uint kv_head, uint query) {
  return query < tile.count ? kv_head * group + (tile.first_query + query) % group - group_offset : heads;
}

// Where a query lies in the queries, and its result in the output.
uint head_start(Tile tile, uint query, uint head) {
  return ((tile.first_row + (tile.first_query + query) / group) * heads + head) * size;
}

// Of the partial results: kQuads of weighted values, and then the highest score and the sum of the weights.
uint partial_start(Tile tile, uint span, uint round_head, uint query) {
  return (((tile.first_result + span) * round_heads + round_head) * kQueries + query) * (kQuads + 1);
}
