#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "formats/file_tensors.h"

namespace caravan {

// The file that transformers would load from the folder: the weights themselves, or the index of their shards.
std::optional<Path> find_weights(const Path& folder);

// The files that an index names, present or not. Any other file stands for itself.
std::vector<Path> shards_of(const Path& weights);

// Tensors keep the files' own names.
std::unique_ptr<FileTensors> open_weights(const Path& weights);

}  // namespace caravan
