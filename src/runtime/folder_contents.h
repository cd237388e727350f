#pragma once

#include <vector>

#include "base/file.h"

// What a folder holds, going by the names of its files. Lists are sorted.
namespace caravan {

Path folder_of(const Path& file);

bool is_meta_shard(const Path& file);
std::vector<Path> meta_shards(const Path& folder);

// The files that are a whole model each: GGUF files, with one for a split set, and llama2.c's checkpoints.
std::vector<Path> lone_models(const Path& folder);

// For a folder without the weights of its layout. If it holds others, throws, saying what they are and what to do.
void refuse_other_weights(const Path& folder);

}  // namespace caravan
