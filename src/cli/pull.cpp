#include "base/log.h"
#include "cli/commands.h"
#include "cli/json_result.h"
#include "cli/output.h"
#include "runtime/local_device.h"
#include "runtime/locate.h"
#include "runtime/model_files.h"
#include "runtime/refusal.h"

namespace caravan {
namespace {

// Throws for a model that Caravan cannot run at all. One that is only too large may be meant for another machine.
bool check_fit(const ModelFiles& files, const LoadOptions& options) {
  const auto [spec, stored] = files.outline();
  try {
    const ModelFacts model{spec, stored, files.is_gguf()};
    const Machine machine = probe_machine();
    Wishes wishes(options);
    if (make_plan(model, machine, wishes).fits()) return true;
    wishes.gpu = choose_local_device(wishes, machine, cpu::choose_isa()).gpu;
    plan_or_refuse(model, machine, wishes, files.missing_bytes() > 0 ? files.name() : "");
    return true;
  } catch (const Error& error) {
    log_info("Warning: {}", error.what());
    return false;
  }
}

}  // namespace

void pull_command(const CommonArguments& common) {
  ModelFiles files(locate_newest(common.model));
  const bool fits = check_fit(files, common.load);
  files.tokenizer();  // a fault in it should cost no download
  files.download();

  if (!common.json) return write_output(fmt::format("{} is ready: {}\n", files.name(), files.path().string()));
  JsonResult result;
  result.text("name", files.name());
  result.text("path", files.path().string());
  result.flag("fits", fits);
  result.print();
}

}  // namespace caravan
