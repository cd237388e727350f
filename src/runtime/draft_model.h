#pragma once

#include <memory>

#include "runtime/device_choice.h"
#include "runtime/loaded_model.h"

namespace caravan {

// `options.draft`, on this machine alone and within half of the budget and half of any GPU. Throws if its ids mean
// other text than those of `tokens`.
std::unique_ptr<LoadedModel> load_draft_model(const LoadOptions& options, const Tokenizer& tokens,
                                              DeviceChoice devices);

}  // namespace caravan
