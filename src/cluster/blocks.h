#pragma once

// A slice's weights travel, and are kept, in blocks of about a megabyte that are named by their hashes.

#include <map>
#include <vector>

#include "cluster/transport.h"
#include "model/slice_weights.h"

namespace caravan {

inline constexpr size_t kBlockBytes = size_t{1} << 20;

// Whole rows of one matrix, or a whole vector as floats.
struct Block {
  size_t weight = 0;  // an index into BlockTable::weights
  int member = 0;
  int first_row = 0;
  int rows = 0;
  size_t bytes = 0;
};

// Both sides make the same table from the same slice. Edges lie at fixed rows of the whole matrix, so a slice that
// shifts a little keeps most of its blocks.
struct BlockTable {
  // `types` has one for each weight that the slice holds.
  BlockTable(const ModelSpec& spec, const Slice& slice, const std::vector<WeightType>& types);

  static std::vector<WeightType> types_of(const ModelSpec& spec, const Slice& slice, const SliceWeights& source);
  size_t index_of(const TensorSpec& tensor) const { return indexes.at({tensor.layer, tensor.role}); }
  size_t block_holding(size_t weight, int member, int row) const;
  Bytes read(const SliceWeights& source, size_t index) const;

  std::vector<TensorSpec> weights;
  std::map<std::pair<int, Role>, size_t> indexes;
  std::vector<Block> blocks;  // in order of weight, member and row
};

}  // namespace caravan
