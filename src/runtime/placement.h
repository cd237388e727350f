#pragma once

// Which devices hold what. Pure functions of the model and of the devices' measured figures.

#include <optional>
#include <span>

#include "cluster/team.h"

namespace caravan {

struct Node {
  DeviceFacts facts;
  Link link;          // to the root; zeros for the root itself
  double weight = 0;  // shares follow this, which is a steadied facts.bytes_per_second
};

// The memory that holds its slice.
uint64_t lent_bytes(const DeviceFacts& facts);
// The nodes as they are, and then with one more spare CPU each time in place of a GPU, by the memory that it gains.
std::vector<std::vector<Node>> ways_to_lend(std::span<const Node> nodes);

struct Demand {
  const ModelSpec& spec;
  const TensorTable& tensors;  // in the types they run in
  KvType kv = KvType::f16;
  Wire wire = Wire::q8_0;
  uint64_t root_bytes = 0;  // what the root needs besides: the program, the tokenizer and the loader's buffers
  int sequences = 1;
  bool scoring = false;
  bool has_fixed_batch = false;
  int concurrent = 1;
};

struct Placement {
  Split split = Split::none;
  std::vector<int> nodes;  // for each rank; the root, which is node 0, comes first
  std::vector<Slice> slices;
  Capacity capacity;
  uint64_t scatter_above_bytes = 0;

  std::vector<uint64_t> bytes;      // the most that is resident, for each rank
  std::vector<uint64_t> gpu_bytes;  // also in `bytes`, if the GPU shares the machine's memory
  std::vector<uint64_t> weight_bytes;
  std::vector<double> room;    // the share of its slice that each rank could hold; 1 or more if it fits
  double decode_seconds = 0;   // for a token of one sequence, with an empty context
  double prefill_seconds = 0;  // for a token of a long prompt
};

// The fastest at decoding of those that fit. With no `split`, it may leave devices out, or use the root alone; with
// one, it uses all but those beyond the number of a pipeline's layers.
std::optional<Placement> place(const Demand& demand, std::span<const Node> nodes, std::optional<Split> split,
                               int context, int batch);

// The same slices, with the longest context up to `wanted` for which they have room.
Placement with_longest_context(const Demand& demand, std::span<const Node> nodes, Placement placement, int wanted);

// A generous guess at a rank's slowest sublayer: a whole batch, at the end of the context. A stage on a
// GPU shows no progress between sublayers, so all of them count.
double slowest_sublayer_seconds(const Demand& demand, const Node& node, const Placement& placement, size_t rank);

}  // namespace caravan
