#pragma once

#include <cstdint>

namespace caravan {

using Token = int32_t;

}  // namespace caravan
