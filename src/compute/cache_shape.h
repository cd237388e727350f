#pragma once

#include <cstddef>

namespace caravan {

inline constexpr int kPageTokens = 64;

constexpr int pages_for(int tokens) { return (tokens + kPageTokens - 1) / kPageTokens; }

enum class KvType { f16, q8_0 };

// A recurrent layer's page holds the state at the start of a chunk of this many tokens, and what each of them adds. So
// it serves every position in its chunk, and nothing has to be undone when a draft is wrong.
inline constexpr int kChunkTokens = 16;

// A gated delta rule's sizes, beside those of its key heads. All are 0 in attention.
struct DeltaShape {
  int group = 0;  // value heads for each key head
  int value_size = 0;
  int taps = 0;  // of the convolution over its inputs
};

// One layer's cache: keys and values, or with `delta` recurrent states.
struct CacheShape {
  KvType type = KvType::f16;
  int kv_heads = 0;
  int head_size = 0;
  DeltaShape delta;

  bool is_recurrent() const { return delta.taps > 0; }
};

// Where one key head's parts lie in a recurrent page, in floats. A back end orders each part as it likes.
struct StateLayout {
  int key_size;  // these two are padded to a multiple of 32
  int value_size;
  int channels;  // a token's query, key and values. The page starts with taps - 1 + kChunkTokens rows of them.
  int keys;      // key_size * kChunkTokens
  // The first value head's parts. The others follow.
  int decays;   // kChunkTokens
  int changes;  // kChunkTokens * value_size
  int state;    // key_size * value_size
  int value_head_floats;
  size_t floats;
};
StateLayout state_layout(const CacheShape& shape);

// The keys, or the values, of one head in one page. A head is padded to a multiple of 32.
size_t head_page_bytes(const CacheShape& shape);
size_t page_bytes(const CacheShape& shape);

}  // namespace caravan
