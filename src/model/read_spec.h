#pragma once

#include "base/json.h"
#include "formats/gguf.h"
#include "model/spec.h"

namespace caravan {

// Both read a decoder of any family or an encoder, with the pooling that it declares.
ModelSpec read_spec(const Json& config, const Path& folder);
ModelSpec read_spec(const Metadata& metadata, const TensorSource& source);

}  // namespace caravan
