#include "base/draft_file.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/size.h"
#include "base/stopwatch.h"
#include "base/terminal.h"
#include "cli/commands.h"
#include "cli/json_result.h"
#include "cpu/isa.h"
#include "runtime/export.h"

namespace caravan {

void quantize_command(const CommonArguments& common, const QuantizeArguments& arguments) {
  const Mix mix = mix_named(arguments.type).value();
  cpu::choose_isa();  // refuses a wrong CARAVAN_ISA
  const int threads = common.load.threads.value_or(probe_machine().usable_cores);
  ModelFiles files(common.model, true);
  check_export(files, arguments.output);
  files.download();

  const Stopwatch writing;
  // Only on a file system that cannot hold a nameless file is there a draft for Ctrl-C to remove.
  const RemoveOnExit draft(draft_path(arguments.output));
  const uint64_t bytes = export_gguf(files, mix, arguments.output, threads);
  log_info("wrote {}: {}, {}, in {:.1f} s with {} thread{}", arguments.output.string(), name_of(mix),
           format_size(bytes), writing.seconds(), threads, threads == 1 ? "" : "s");
  if (!common.json) return;
  JsonResult result;
  result.text("path", arguments.output.string());
  result.text("type", name_of(mix));
  result.count("bytes", bytes);
  result.count("peak_rss_bytes", peak_resident_bytes());
  result.print();
}

}  // namespace caravan
