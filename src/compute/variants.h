#pragma once

namespace caravan {

// What a feed-forward applies to its gate. GELU is the form with tanh.
enum class Activation { silu, gelu };

// Which two values RoPE turns together: 2i and 2i + 1, or i of the first half and i of the second.
enum class Pairing { neighbours, halves };

}  // namespace caravan
