#pragma once

namespace caravan {

// Loads a module for good, from beside the program or from ../lib/caravan, and returns one of its symbols. Throws,
// saying why not.
const void* load_module(const char* file_name, const char* symbol);
// The same for a library that is installed on the system: "vulkan" and 1 are libvulkan.so.1 on Linux.
void* load_system_library(const char* name, int version, const char* symbol);

}  // namespace caravan
