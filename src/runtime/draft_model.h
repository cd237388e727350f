#pragma once

#include <memory>

#include "runtime/loaded_model.h"

namespace caravan {

// `options.draft`, on this machine alone and within half of the budget. Throws if its ids mean other text than those
// of `tokens`.
std::unique_ptr<LoadedModel> load_draft_model(const LoadOptions& options, const Tokenizer& tokens);

}  // namespace caravan
