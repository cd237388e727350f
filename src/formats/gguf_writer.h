#pragma once

#include <cstdint>
#include <functional>

#include "base/file.h"
#include "formats/gguf.h"
#include "formats/tensor_source.h"

namespace caravan {

// Told how many more bytes of tensors have been written, by one thread at a time.
using WriteProgress = std::function<void(uint64_t bytes)>;

// Writes a GGUF file of version 3, whole or not at all, and returns its size. Each thread holds about a megabyte of
// rows at a time, and the bytes do not depend on how many there are. Replaces only a GGUF file that is not being read.
//
// Keys get the types that llama.cpp demands: u32 for integers, i32 for lists of them, f32 for reals. An integer that
// does not fit gets a type that holds it.
uint64_t write_gguf(const Path& path, const Metadata& metadata, const TensorSource& source, int threads,
                    const WriteProgress& progress = {});

}  // namespace caravan
