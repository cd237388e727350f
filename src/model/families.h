#pragma once

#include "base/json.h"
#include "formats/gguf.h"
#include "model/spec.h"

namespace caravan {

// Both read any family of model/family.h, and refuse by name what cannot run.
ModelSpec spec_from_config(const Json& json);
ModelSpec spec_from_gguf(const Metadata& metadata, const TensorSource& source);

}  // namespace caravan
