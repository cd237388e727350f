#pragma once

#include <optional>

#include "formats/pytorch.h"
#include "model/spec.h"

namespace caravan {

// A Llama model's settings under the names of Meta's reference code, which llama2.c took over. Flags are 0 or 1.
struct MetaParams {
  ModelArguments values;
  std::string source;  // names them in errors

  // Refuses by name Meta's vision, quantized and mixture-of-experts checkpoints.
  static MetaParams read(const Path& params_json);

  // A whole number from 1 to `most`.
  int size(const std::string& key, int most, std::optional<int> fallback = {}) const;
  int head_size() const;
};

// Fills in what Meta leaves to its code: the feed-forward's width, RoPE's scaling and the trained context.
ModelSpec spec_from_params(const MetaParams& params, std::optional<bool> tied_output = {});

}  // namespace caravan
