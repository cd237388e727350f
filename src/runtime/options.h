#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "base/file.h"
#include "base/network.h"

namespace caravan {

class MpiJob;

inline constexpr int kMostDraft = 15;
// The most that an option may ask for.
inline constexpr int kMostThreads = 1024;
inline constexpr int kMostTokens = 1 << 24;
inline constexpr int kMostBatch = 1 << 16;
inline constexpr int kMostSequences = 256;
// The words that an option may be.
inline constexpr std::string_view kQuantizeWords[] = {"auto", "none", "q8_0", "q6_k", "q5_k_m", "q4_k_m", "q4_0"};
inline constexpr std::string_view kCacheWords[] = {"f16", "q8_0"};
inline constexpr std::string_view kSplitWords[] = {"auto", "tensor", "pipeline"};
inline constexpr std::string_view kWireWords[] = {"q8_0", "f32"};
inline constexpr std::string_view kSpeculateWords[] = {"auto", "off"};

// What the user asked for. Loading checks the values.
struct LoadOptions {
  std::string quantize = "auto";
  std::string device = "auto";
  std::string kv = "f16";
  std::optional<int> gpu_layers;  // the most
  std::optional<int> threads;
  std::optional<int> context;
  std::optional<uint64_t> max_memory;
  std::optional<int> batch;
  std::optional<Path> chat_template;
  bool from_disk = false;  // weights that do not fit may stay in their file
  std::string workers;     // "auto", or addresses with commas between; empty for none
  std::string split = "auto";
  std::string wire = "q8_0";
  MpiJob* mpi = nullptr;    // if set, its other ranks are the workers
  bool speculates = false;  // drafts are looked up in the text, or come from `draft`
  std::string draft;        // a small model with the same tokens; may be empty

  int sequences = 1;                // the plan holds this many full contexts at once
  bool needs_text = false;          // the tokenizer is read, and can fail, before the weights
  bool scoring = false;             // the plan holds logits for every row of a batch
  int expected_tokens = 0;          // with no `context`: the most that a sequence will need, if that is known
  int concurrent = 1;               // this many sequences may run together, as far as the pages go
  bool context_is_a_limit = false;  // a model that was made for less than `context` gets its own
  uint64_t reserved_bytes = 0;      // of the budget, for the rest of the program
  bool writes_replies = false;  // the plan holds rows for drafts and branches, the same whether or not they are used
  bool constrains = false;      // the plan holds the vocabulary's index for grammars

  // Of logits in one batch, for sequences or for their drafts.
  int readout_rows() const { return std::max(concurrent, writes_replies ? kMostDraft + 1 : 1); }
  bool uses_cluster() const { return !workers.empty() || mpi != nullptr; }
};

// Throws, naming the one that is not an address.
std::vector<Address> parse_workers(std::string_view list);

}  // namespace caravan
