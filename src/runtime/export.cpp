#include "runtime/export.h"

#include "base/error.h"

namespace caravan {

uint64_t export_gguf(ModelFiles&, Mix, const Path&, int, const Metadata&) { fail("Exporting is not built yet."); }

}  // namespace caravan
