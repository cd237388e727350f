#include "cli/commands.h"

namespace caravan {

void serve_command(const CommonArguments& common, const ServeArguments& arguments) {
  if (common.load.mpi != nullptr && common.model.empty()) throw UsageError("under MPI, serve needs a MODEL");
  if (!common.load.draft.empty() && common.model.empty())
    throw UsageError("--draft needs the MODEL that it drafts for");
  HostOptions host = arguments.host;
  host.model = common.model;
  host.load = common.load;
  run_server(arguments.server, std::move(host));
}

}  // namespace caravan
