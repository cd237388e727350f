#pragma once

#include "cli/commands.h"
#include "runtime/loaded_model.h"

namespace caravan {

// Answers lines from the terminal until Ctrl-D.
void chat(LoadedModel& model, const RunArguments& arguments);

}  // namespace caravan
