#include "runtime/loaded_model.h"

#include "base/error.h"
#include "base/home.h"
#include "base/log.h"
#include "base/size.h"
#include "base/stand_in.h"
#include "base/stopwatch.h"
#include "engine/speculator.h"
#include "model/executor.h"
#include "runtime/cache_guard.h"
#include "runtime/cluster_executor.h"
#include "runtime/devices.h"
#include "runtime/draft_model.h"
#include "runtime/plan_text.h"
#include "runtime/planned_weights.h"
#include "runtime/refusal.h"
#include "runtime/tenancy.h"

namespace caravan {
namespace {

constexpr uint64_t kMostTemplateBytes = uint64_t{4} << 20;

std::optional<std::string> read_template(const std::optional<Path>& path) {
  if (!path) return std::nullopt;
  std::string source = read_text_file(*path, kMostTemplateBytes);
  // Other text is valid Jinja too, and would become the whole prompt.
  if (!source.empty()) refuse_stand_in(*path, source);
  if (path->extension() == ".json") {
    fail(
        "{} is JSON, and --chat-template takes Jinja source. Save its \"chat_template\" as a file: jq -r "
        ".chat_template",
        path->string());
  }
  if (source.find("{{") == std::string::npos && source.find("{%") == std::string::npos) {
    fail("{} is not a Jinja template: it has no {{{{ or {{%, so it would leave every message out.", path->string());
  }
  return source;
}

std::string stamp_of_weights(const ModelFiles& files) {
  std::string stamp;
  for (const Path& file : files.weight_files()) stamp += stamp_of(file) + '\n';
  return stamp;
}

void log_device(const std::string& device, const Machine& machine, const cpu::Isa& isa, const Plan& plan,
                const LoadOptions& options) {
  log_info("device: {}{}", device, options.device == "auto" ? fmt::format("; {}", kWhyTheCpu) : "");
  for (const std::string& warning : slowness_warnings(machine, isa.name, plan.threads)) log_info("{}", warning);
}

void log_plan(const ModelFacts& model, const Plan& plan, const Wishes& wishes) {
  const MemoryParts& bytes = plan.bytes;
  log_info("model: {}, {}, {}; context {}", model.spec.family, type_text(model, plan),
           format_size(bytes.weights + bytes_on_disk(plan)), context_text(model.spec, plan, wishes.options));
  if (!plan.on_disk.empty()) log_info("This will be slow: {}.", from_disk_text(model.spec, plan));
  if (wishes.mix && !plan.mix) {
    log_info("--quantize {} changes nothing: it applies to 16- and 32-bit matrices whose width is a multiple of 32.",
             name_of(*wishes.mix));
  }
  if (wishes.options.uses_cluster()) return;
  log_detail(
      "memory: weights {}, KV cache up to {}, working memory {}, program {}, of a budget of {}; batches of {} tokens",
      format_size(bytes.weights), format_size(bytes.cache), format_size(bytes.working), format_size(bytes.program),
      format_size(plan.budget_bytes), plan.capacity.batch_rows);
}

}  // namespace

Tokenizer load_tokenizer(const std::string& name) { return ModelFiles(name, false).tokenizer(); }

std::optional<ChatTemplate> load_chat_template(const std::string& name, const std::optional<Path>& replacement) {
  return ModelFiles(name, false).chat_template(read_template(replacement));
}

struct LoadedModel::Parts {
  std::optional<ModelFiles> files;
  std::optional<std::string> replacement_template;
  std::optional<Tokenizer> tokenizer;
  std::optional<std::optional<ChatTemplate>> chat_template;

  std::string device;
  std::string type;
  DeviceUse alone;
  uint64_t weight_bytes_per_token = 0;
  double load_seconds = 0;

  std::unique_ptr<TensorSource> weights;  // only while the shard reads from it
  std::unique_ptr<Backend> backend;
  std::optional<Shard> shard;
  std::optional<LocalExecutor> executor;
  std::optional<ClusterExecutor> cluster;  // in place of the four above
  std::unique_ptr<LoadedModel> draft;
  std::optional<Speculator> speculator;
  std::optional<Engine> engine;
};

LoadedModel::LoadedModel(const std::string& name, const LoadOptions& options, const Tenancy* tenancy)
    : parts_(std::make_unique<Parts>()) {
  Parts& parts = *parts_;
  Wishes wishes(options);
  const cpu::Isa isa = cpu::choose_isa();
  parts.replacement_template = read_template(options.chat_template);
  Machine machine = probe_machine();
  ModelFiles& files = parts.files.emplace(name, true);
  if (files.missing_bytes() > 0) {
    auto [spec, stored] = files.outline();
    const ModelFacts outline{std::move(spec), std::move(stored), files.is_gguf()};
    // An MPI job has only one session, and workers should not be held through a download.
    if (!options.uses_cluster()) plan_or_refuse(outline, machine, wishes, name);
    if (options.uses_cluster() && options.mpi == nullptr) ClusterExecutor(outline, wishes).plan();
    // A folder's tokenizer is here before its weights are, so a fault in it costs no download.
    if (options.needs_text && !files.is_gguf()) tokenizer();
    files.download();
    machine = probe_machine();
  }

  const Stopwatch loading;
  if (!options.draft.empty()) {
    parts.draft = load_draft_model(options, tokenizer());
    wishes.options.reserved_bytes += parts.draft->planned_bytes();
  }
  const std::string stamp = options.uses_cluster() ? stamp_of_weights(files) : "";
  auto [spec, source] = files.open();
  ModelFacts model{spec, source->tensors(), files.is_gguf()};
  const std::optional<CopyShelf> shelf = shelf_for(files, model);
  if (shelf) shelf->drop_stale();
  model.kept = kept_mixes(shelf);
  if (options.uses_cluster()) parts.cluster.emplace(model, wishes);
  // Less may be free now, but what other models have taken comes back when they are unloaded.
  if (tenancy != nullptr)
    machine.memory_budget = std::min(tenancy->budget_bytes, machine.memory_budget + tenancy->taken_bytes);
  Plan plan = parts.cluster ? parts.cluster->plan().plan : plan_or_refuse(model, machine, wishes);
  if (tenancy != nullptr && !parts.cluster) settle_in(model, machine, wishes, *tenancy, plan);
  if (options.needs_text) tokenizer();
  parts.device = device_text(machine, isa.name, plan.threads, !plan.on_disk.empty());
  log_device(parts.device, machine, isa, plan, options);
  log_plan(model, plan, wishes);

  parts.weights = planned_weights(files, std::move(source), shelf, plan, wishes.picks_mix);
  release_freed_memory();
  if (parts.cluster) {
    parts.cluster->load(std::move(parts.weights), stamp);
    parts.engine.emplace(*parts.cluster, spec, parts.cluster->plan().plan.capacity);
  } else {
    const Slice whole = Slice::whole(spec);
    parts.backend = open_backend(isa, plan.threads, plan.bytes.weights);
    parts.shard.emplace(*parts.backend, spec, whole, CutWeights(*parts.weights, spec, whole), plan.kv, plan.capacity,
                        plan.on_disk);
    if (plan.on_disk.empty()) parts.weights.reset();
    parts.executor.emplace(*parts.shard);
    parts.engine.emplace(*parts.executor, spec, plan.capacity, guard_cache(spec, plan, free_memory_bytes));
  }
  if (options.speculates) {
    parts.engine->set_drafter(
        &parts.speculator.emplace(parts.draft ? &parts.draft->engine() : nullptr, spec.vocabulary));
  }
  parts.type = type_name(plan);
  parts.alone = {host_name(), "", parts.device, "the whole model", plan.bytes.total(), plan.budget_bytes};
  parts.weight_bytes_per_token = bytes_per_token(spec, plan);
  parts.load_seconds = loading.seconds();
}

LoadedModel::~LoadedModel() = default;

Engine& LoadedModel::engine() { return *parts_->engine; }

const Tokenizer& LoadedModel::tokenizer() {
  if (!parts_->tokenizer) parts_->tokenizer = parts_->files->tokenizer();
  return *parts_->tokenizer;
}

const std::optional<ChatTemplate>& LoadedModel::chat_template() {
  if (!parts_->chat_template) parts_->chat_template.emplace(parts_->files->chat_template(parts_->replacement_template));
  return *parts_->chat_template;
}

std::string LoadedModel::device() const {
  const std::optional<ClusterUse> use = cluster();
  if (!use || use->nodes == 1) return parts_->device;
  return fmt::format("{} and {} worker{}, {} split", parts_->device, use->nodes - 1, use->nodes == 2 ? "" : "s",
                     use->split);
}

std::string LoadedModel::type() const { return parts_->type; }

uint64_t LoadedModel::planned_bytes() const { return devices().at(0).planned_bytes; }

std::vector<DeviceUse> LoadedModel::devices() const {
  return parts_->cluster ? parts_->cluster->devices() : std::vector{parts_->alone};
}

std::optional<ClusterUse> LoadedModel::cluster() const {
  if (!parts_->cluster || !parts_->cluster->plan().placement) return std::nullopt;
  const Placement& placement = *parts_->cluster->plan().placement;
  return ClusterUse{std::string(name_of(placement.split)), placement.nodes.size(), 1 / placement.decode_seconds,
                    1 / placement.prefill_seconds};
}

Traffic LoadedModel::traffic() const { return parts_->cluster ? parts_->cluster->traffic() : Traffic(); }

uint64_t LoadedModel::weight_bytes_per_token() const { return parts_->weight_bytes_per_token; }

double LoadedModel::load_seconds() const { return parts_->load_seconds; }

}  // namespace caravan
