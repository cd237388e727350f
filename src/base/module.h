#pragma once

namespace caravan {

// Loads a module that lies beside the program, for good, and returns one of its symbols. Throws, saying why not.
const void* load_module(const char* file_name, const char* symbol);

}  // namespace caravan
