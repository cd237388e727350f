#pragma once

#include <span>
#include <vector>

#include "formats/tensor_source.h"
#include "model/slice.h"

namespace caravan {

// Slices in proportion to `weights`, as nearly as the blocks of the stored types allow.
std::vector<Slice> tensor_slices(const ModelSpec& spec, const TensorTable& tensors, std::span<const double> weights);
// Each has a layer or more. The last stage also reads out, which counts as `readout_layers` of work.
std::vector<Slice> pipeline_slices(const ModelSpec& spec, std::span<const double> weights, double readout_layers);

}  // namespace caravan
