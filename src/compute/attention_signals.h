#pragma once

namespace caravan {

// Of one token in the last attention layer, over the positions that it attends to. Entropies are in bits.
struct AttentionSignals {
  float entropy = 0;       // the mean over heads
  float spread = 0;        // the variance of the heads' entropies
  float disagreement = 0;  // the mean distance of a head's weight from the mean over heads
  float strength = 0;      // the mean magnitude of the scaled scores
};

}  // namespace caravan
