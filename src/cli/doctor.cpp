#include <string>
#include <vector>

#include "base/home.h"
#include "base/size.h"
#include "cli/commands.h"
#include "cli/json_result.h"
#include "cli/output.h"
#include "hub/settings.h"
#include "model/pooling.h"
#include "model/tensor_totals.h"
#include "runtime/cluster_plan.h"
#include "runtime/local_device.h"
#include "runtime/plan_text.h"
#include "runtime/planned_weights.h"
#include "runtime/prediction.h"
#include "runtime/refusal.h"

namespace caravan {
namespace {

// The findings, as a table for people and as JSON.
struct Report {
  std::string table;
  JsonResult json;

  template <class... Args>
  void row(std::string_view label, fmt::format_string<Args...> text, Args&&... args) {
    table += fmt::format("{:<14}{}\n", label, fmt::format(text, std::forward<Args>(args)...));
  }
};

std::string why_threads(const Machine& machine, const LoadOptions& options) {
  const CoreCounts& cores = machine.cores;
  const char* reason = options.threads                        ? "set by --threads"
                       : machine.usable_cores < cores.allowed ? "the container's CPU quota"
                       : cores.allowed < cores.physical       ? "the cores that this process may use"
                                                              : "one for each physical core";
  return fmt::format("{} ({} logical CPUs, {} physical cores, {} within affinity, {})", reason, cores.logical,
                     cores.physical, cores.allowed, cores.quota ? fmt::format("quota {}", *cores.quota) : "no quota");
}

std::string why_isa(const cpu::Isa& chosen) {
  const std::vector<cpu::Isa> usable = cpu::usable_isas();
  std::string names;
  for (const cpu::Isa& isa : usable) {
    if (!names.ends_with(isa.name)) names.append(names.empty() ? "" : ", ").append(isa.name);
  }
  return fmt::format("{} of {}", chosen.name == usable.front().name ? "the fastest" : "chosen by CARAVAN_ISA out",
                     names);
}

void report_memory(Report& report, const Machine& machine, const LoadOptions& options) {
  const MemoryFigures& memory = machine.memory;
  report.row("memory", "{} installed, {} free or reclaimable", format_size(memory.installed),
             format_size(memory.available));
  if (memory.cgroup_limit) {
    report.row("", "the container's limit is {}, which leaves {}", format_size(*memory.cgroup_limit),
               format_size(memory.free));
  }
  if (memory.address_space_left) report.row("", "ulimit -v leaves {}", format_size(*memory.address_space_left));
  const uint64_t budget = memory_budget(machine, options);
  report.row("budget", "{}: {}", format_size(budget),
             budget < machine.memory_budget
                 ? "set by --max-memory"
                 : fmt::format("what is free, less {} of headroom for other programs", format_size(memory.headroom)));
  report.json.count("memory_budget_bytes", budget);
}

void report_folder(Report& report, std::string_view label, const Path& folder) {
  const std::optional<uint64_t> space = free_space_at(folder);
  report.row(label, "{}{}", folder.string(), space ? fmt::format(", {} free", format_size(*space)) : "");
}

void report_devices(Report& report, const std::string& device, const std::string& reason, const DeviceChoice& choice) {
  report.row("device", "{}", device_line(device, reason));
  report.json.text("device", device);
  report.json.text("device_reason", reason);
  report.json.start_list("gpus");
  for (const auto& [gpu, verdict] : choice.seen) {
    report.row(fmt::format("vulkan:{}", gpu.index), "{}; {}; {} of {} free, {}", gpu.name, gpu.driver,
               format_size(gpu.free_bytes), format_size(gpu.memory_bytes),
               gpu.shares_memory ? "shared with the CPU" : "its own");
    report.row("", "{}", verdict);
    JsonResult entry;
    entry.count("index", gpu.index);
    entry.text("name", gpu.name);
    entry.text("driver", gpu.driver);
    entry.count("memory_bytes", gpu.memory_bytes);
    entry.flag("shares_memory", gpu.shares_memory);
    entry.text("verdict", verdict);
    report.json.append("gpus", entry);
  }
}

void report_machine(Report& report, const Machine& machine, const cpu::Isa& isa, int threads,
                    const LoadOptions& options) {
  report.row("kernels", "{}: {}", isa.name, why_isa(isa));
  report.row("threads", "{}: {}", threads, why_threads(machine, options));
  report.json.text("isa", isa.name);
  report.json.count("threads", threads);
  report_memory(report, machine, options);
  report_folder(report, "downloads", HubSettings::from_environment().cache);
  report_folder(report, "copies", caravan_home());
  const std::vector<std::string> warnings = slowness_warnings(machine, isa.name, threads);
  for (const std::string& warning : warnings) report.row("warning", "{}", warning);
  report.json.texts("warnings", warnings);
}

void report_bandwidth(Report& report, double bytes_per_second) {
  report.row("bandwidth", "{:.1f} GB/s of weights on the CPU, measured just now", bytes_per_second / 1e9);
}

void report_gpu_part(Report& report, const ModelSpec& spec, const GpuPart& gpu) {
  const GpuFootprint& bytes = gpu.bytes;
  report.row("on the GPU", "{} of {} layers: weights {}, KV cache {}, working {}", gpu.layers, spec.layers.size(),
             format_size(bytes.weights), format_size(bytes.cache), format_size(bytes.working));
  report.row("", "{} of the {} that it can spare, all taken at load", format_size(bytes.on_device()),
             format_size(gpu.budget_bytes));
  if (!gpu.fits()) report.row("", "{}", why_no_layer_fits(gpu));
}

void report_plan(Report& report, const ModelFacts& model, const Plan& plan, const LoadOptions& options) {
  const MemoryParts& bytes = plan.bytes;
  report.row("model", "{}, {}", model.spec.family, type_text(model, plan));
  if (plan.origin == Origin::new_copy) {
    report.row("", "the first start {} a copy of {}", has_room_for_copy(plan) ? "keeps" : "has no disk space to keep",
               format_size(stored_bytes(plan.tensors)));
  }
  report.row("context", "{}, in batches of {}", context_text(model.spec, plan, options), plan.capacity.batch_rows);
  if (plan.gpu) report_gpu_part(report, model.spec, *plan.gpu);
  report.row("weights", "{}{}", format_size(bytes.weights), plan.gpu ? " on the CPU" : "");
  report.row("KV cache", "{} when full; taken as it is used", format_size(bytes.cache));
  report.row("working", "{}", format_size(bytes.working));
  report.row("program", "{}, with the tokenizer", format_size(bytes.program));
  if (plan.gpu) {
    report.row("for the GPU", "{}: its driver and staging buffers{}", format_size(bytes.gpu),
               plan.gpu->device.shares_memory ? ", and all that it holds" : "");
  }
  report.row("planned", "{} of {}: {}", format_size(bytes.total()), format_size(plan.budget_bytes),
             plan.fits() ? "it fits" : "it does not fit");
  report.json.flag("fits", plan.fits());
  report.json.text("type", type_name(plan));
  report.json.count("context", plan.capacity.context);
  report.json.count("planned_bytes", bytes.total());
  report.json.count("weight_bytes", bytes.weights);
  report.json.count("cache_bytes", bytes.cache);
  report.json.count("working_bytes", bytes.working);
  report.json.count("program_bytes", bytes.program);
  report.json.count("on_disk_bytes", bytes_on_disk(plan));
  report.json.count("gpu_layers", plan.gpu ? plan.gpu->layers : 0);
  report.json.count("gpu_bytes", plan.gpu ? plan.gpu->bytes.on_device() : 0);
}

void report_speed(Report& report, const ModelSpec& spec, const Plan& plan, const cpu::Isa& isa) {
  if (!plan.on_disk.empty()) {
    return report.row("speed", "slow, and set by the disk: {}", from_disk_text(spec, plan));
  }
  if (plan.gpu)
    return report.row("speed", "not predicted on a GPU{}", only_embeds(spec) ? "" : "; `caravan bench` measures it");
  const Prediction speed = predict(spec, plan, isa);
  report_bandwidth(report, speed.bytes_per_second);
  report.row("prefill", "about {:.1f} tokens/s for a prompt of {}", speed.prefill, kPredictedPromptTokens);
  report.json.real("predicted_prefill_tps", speed.prefill);
  if (only_embeds(spec)) return report.row("decode", "none: the model makes embeddings");
  report.row("decode", "about {:.1f} tokens/s with an empty context, {:.1f} at {} tokens", speed.decode,
             speed.decode_full, plan.capacity.context);
  report.json.real("predicted_decode_tps", speed.decode);
  report.json.real("predicted_full_decode_tps", speed.decode_full);
}

// A folder may hold a config alone, and then it has no copies either.
std::set<Mix> copies_of(const ModelFiles& files, const ModelFacts& model) {
  try {
    return kept_mixes(shelf_for(files, model));
  } catch (const Error&) {
    return {};
  }
}

void report_cluster(Report& report, const ModelFacts& model, const Wishes& wishes) {
  Recruiter recruiter(wishes.options);
  Crew crew;
  const Sample sample = sample_for(model, wishes);
  try {
    recruiter.gather(crew, sample);
  } catch (const MemberLost& lost) {
    fail("{} was lost while it was measured: {}", crew.label(lost.member), lost.what());
  }
  const ClusterPlan cluster = make_cluster_plan(model, wishes, sample, crew);
  const Plan& plan = cluster.plan;
  report.row("model", "{}, {}", model.spec.family, type_text(model, plan));
  report.row("context", "{}", context_text(model.spec, plan, wishes.options));
  report.json.flag("fits", cluster.placement.has_value());
  report.json.text("type", type_name(plan));
  report.json.count("context", plan.capacity.context);
  if (!cluster.placement) {
    report.json.count("planned_bytes", plan.bytes.total());
    report.table += why_it_does_not_fit(crew, cluster, wishes) + "\n";
    return;
  }
  const Placement& placement = *cluster.placement;
  for (const std::string& line : placement_text(crew, placement)) report.table += line + "\n";
  report.json.count("planned_bytes", placement.bytes[0]);
  report.json.cluster(ClusterUse{std::string(name_of(placement.split)), placement.nodes.size()});
  report.json.real("predicted_prefill_tps", 1 / placement.prefill_seconds);
  report.json.real("predicted_decode_tps", 1 / placement.decode_seconds);
}

void examine_model(Report& report, const std::string& name, const Machine& machine, const cpu::Isa& isa,
                   Wishes wishes) {
  const ModelFiles files(name, true);
  const DeviceChoice choice = choose_local_device(wishes, machine, isa, true);
  const bool uses_cluster = wishes.options.uses_cluster();
  if (!uses_cluster) wishes.gpu = choice.gpu;
  auto [spec, stored] = files.outline();
  ModelFacts model{std::move(spec), std::move(stored), files.is_gguf()};
  model.kept = copies_of(files, model);
  const Plan plan = make_plan(model, machine, wishes);

  report_devices(
      report,
      uses_cluster ? device_text(machine, isa, plan.threads, choice) : device_text(machine, isa, model.spec, plan),
      device_reason(choice, model.spec, plan, wishes.options), choice);
  report_machine(report, machine, isa, plan.threads, wishes.options);
  report.table += '\n';
  if (uses_cluster) return report_cluster(report, model, wishes);
  report_plan(report, model, plan, wishes.options);
  if (files.missing_bytes() > 0) report.row("download", "{}", format_size(files.missing_bytes()));
  if (plan.fits()) return report_speed(report, model.spec, plan, isa);
  const std::vector<std::string> ways = ways_out(model, machine, wishes, files.missing_bytes() > 0 ? name : "");
  for (const std::string& way : ways) report.row(&way == ways.data() ? "ways out" : "", "{}", way);
  report.json.texts("ways_out", ways);
}

}  // namespace

void doctor_command(const CommonArguments& common) {
  const Wishes wishes(common.load);
  const cpu::Isa isa = cpu::choose_isa();
  const Machine machine = probe_machine();
  Report report;
  if (common.model.empty()) {
    const int threads = common.load.threads.value_or(machine.usable_cores);
    const DeviceChoice choice = choose_local_device(wishes, machine, isa, true);
    report_devices(report, device_text(machine, isa, threads, choice), choice.reason, choice);
    report_machine(report, machine, isa, threads, common.load);
    if (!common.json) report_bandwidth(report, measure_bandwidth(isa, threads, memory_budget(machine, common.load)));
  } else {
    examine_model(report, common.model, machine, isa, wishes);
  }
  common.json ? report.json.print() : write_output(report.table);
}

}  // namespace caravan
