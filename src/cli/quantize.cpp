#include "cli/commands.h"

namespace caravan {

void quantize_command(const CommonArguments&, const QuantizeArguments&) { fail("This command is not built yet."); }

}  // namespace caravan
