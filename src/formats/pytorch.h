#pragma once

#include <map>
#include <string>

#include "formats/file_tensors.h"

namespace caravan {

// The numbers in a checkpoint's "model_args", where llama2.c's trainer puts the model's sizes.
using ModelArguments = std::map<std::string, double>;

// Adds the state dict of a file that torch.save wrote, in its ZIP or its older format. The dict may be the whole file,
// or lie under "model" or "state_dict". Names lose the prefix that torch.compile adds.
ModelArguments add_pytorch_checkpoint(const Path& path, FileTensors& tensors);

}  // namespace caravan
