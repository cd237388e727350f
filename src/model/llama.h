#pragma once

#include "base/json.h"
#include "formats/gguf.h"
#include "model/spec.h"

namespace caravan {

// Llama 2, 3, 3.1 and 3.2, and the models that share their design. Both refuse by name what they cannot run.
ModelSpec spec_from_config(const Json& json);
ModelSpec spec_from_gguf(const Metadata& metadata, const TensorSource& source);

}  // namespace caravan
