#include "cli/commands.h"

namespace caravan {

void doctor_command(const CommonArguments&) { fail("This command is not built yet."); }

}  // namespace caravan
