#include "cli/commands.h"

namespace caravan {

void remove_command(const CommonArguments&, const RemoveArguments&) { fail("This command is not built yet."); }

}  // namespace caravan
