#include "runtime/loaded_model.h"

#include "base/error.h"
#include "base/home.h"
#include "base/log.h"
#include "base/size.h"
#include "base/stand_in.h"
#include "base/stopwatch.h"
#include "engine/speculator.h"
#include "model/pooling.h"
#include "runtime/cache_guard.h"
#include "runtime/cluster_executor.h"
#include "runtime/draft_model.h"
#include "runtime/local_device.h"
#include "runtime/local_pipeline.h"
#include "runtime/plan_text.h"
#include "runtime/planned_weights.h"
#include "runtime/refusal.h"
#include "runtime/tenancy.h"
#include "text/jinja/budget.h"

namespace caravan {
namespace {

std::optional<std::string> read_template(const std::optional<Path>& path) {
  if (!path) return std::nullopt;
  std::string source = read_text_file(*path, jinja::kMaxSourceBytes);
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

void log_device(const std::string& device, const Machine& machine, const cpu::Isa& isa, const Plan& plan) {
  log_info("device: {}", device);
  for (const std::string& warning : slowness_warnings(machine, isa.name, plan.threads)) log_info("{}", warning);
}

void log_plan(const ModelFacts& model, const Plan& plan, const Wishes& wishes) {
  const MemoryParts& bytes = plan.bytes;
  log_info("model: {}, {}, {}; context {}", model.spec.family, type_text(model, plan),
           format_size(plan.resident_weight_bytes() + bytes_on_disk(plan)),
           context_text(model.spec, plan, wishes.options));
  if (only_embeds(model.spec)) log_info("It makes embeddings, from {}.", pooling_text(model.spec.pooling));
  if (!plan.on_disk.empty()) log_info("This will be slow: {}.", from_disk_text(model.spec, plan));
  if (wishes.mix && !plan.mix) {
    log_info("--quantize {} changes nothing: it applies to 16- and 32-bit matrices whose width is a multiple of 32.",
             name_of(*wishes.mix));
  }
  if (wishes.options.uses_cluster()) return;
  // No error, so that one set of options can compare a cluster with one machine.
  if (wishes.options.wire != LoadOptions().wire) log_info("--wire changes nothing without --workers.");
  log_detail(
      "memory: weights {}, KV cache up to {}, working memory {}, program {}, of a budget of {}; batches of {} tokens",
      format_size(bytes.weights), format_size(bytes.cache), format_size(bytes.working), format_size(bytes.program),
      format_size(plan.budget_bytes), plan.capacity.batch_rows);
  if (!plan.gpu) return;
  const GpuFootprint& held = plan.gpu->bytes;
  log_detail("GPU memory: weights {}, KV cache {}, working memory {}, of a budget of {}; it takes {} of the machine's",
             format_size(held.weights), format_size(held.cache), format_size(held.working),
             format_size(plan.gpu->budget_bytes), format_size(bytes.gpu));
}

}  // namespace

Tokenizer load_tokenizer(const std::string& name) { return ModelFiles(name, false).tokenizer(); }

std::optional<ChatTemplate> load_chat_template(const std::string& name, const std::optional<Path>& replacement) {
  return ModelFiles(name, false).chat_template(read_template(replacement));
}

// What a model is planned for.
struct LoadedModel::Setting {
  void survey(const DeviceChoice* chosen) {
    machine = probe_machine();
    devices = chosen != nullptr ? *chosen : choose_local_device(wishes, machine, isa);
    // Less may be free now, but what other models have taken comes back when they are unloaded.
    if (tenancy != nullptr) {
      machine.memory_budget = std::min(tenancy->budget_bytes, machine.memory_budget + tenancy->taken.memory);
      if (devices.gpu && tenancy->gpu_free_bytes > 0) {
        devices.gpu->free_bytes = std::min(
            {tenancy->gpu_free_bytes, devices.gpu->free_bytes + tenancy->taken.gpu, devices.gpu->memory_bytes});
      }
    }
    wishes.gpu = devices.gpu;
  }

  Wishes wishes;
  cpu::Isa isa;
  const Tenancy* tenancy = nullptr;
  Machine machine;
  DeviceChoice devices;
};

struct LoadedModel::Parts {
  std::optional<ModelFiles> files;
  std::optional<std::string> replacement_template;
  std::optional<Tokenizer> tokenizer;
  std::optional<std::optional<ChatTemplate>> chat_template;

  ModelSpec spec;
  std::string device;
  std::string device_reason;
  std::string type;
  DeviceUse alone;
  GpuUse gpu;
  uint64_t weight_bytes_per_token = 0;
  double load_seconds = 0;

  std::optional<LocalPipeline> local;
  std::optional<ClusterExecutor> cluster;  // in its place
  std::unique_ptr<LoadedModel> draft;
  std::optional<Speculator> speculator;
  std::optional<Engine> engine;
};

LoadedModel::LoadedModel(const std::string& name, const LoadOptions& options, const Tenancy* tenancy,
                         const DeviceChoice* chosen)
    : parts_(std::make_unique<Parts>()) {
  Parts& parts = *parts_;
  Setting setting{Wishes(options), cpu::choose_isa(), tenancy};
  Wishes& wishes = setting.wishes;
  parts.replacement_template = read_template(options.chat_template);
  ModelFiles& files = parts.files.emplace(name, true);
  setting.survey(chosen);
  if (files.missing_bytes() > 0) {
    auto [spec, stored] = files.outline();
    if (tenancy == nullptr) check_can_write(spec);
    const ModelFacts outline{std::move(spec), std::move(stored), files.is_gguf()};
    // An MPI job has only one session, and workers should not be held through a download.
    if (!options.uses_cluster()) plan_or_refuse(outline, setting.machine, wishes, name);
    if (options.uses_cluster() && options.mpi == nullptr) ClusterExecutor(outline, wishes).plan();
    // A folder's tokenizer is here before its weights are, so a fault in it costs no download.
    if (options.needs_text && !files.is_gguf()) tokenizer();
    files.download();
    setting.survey(chosen);
  }

  const Stopwatch loading;
  if (!options.draft.empty()) {
    parts.draft = load_draft_model(options, tokenizer(), setting.devices);
    wishes.options.reserved_bytes += parts.draft->planned_bytes();
    if (wishes.gpu) wishes.gpu->free_bytes -= parts.draft->gpu().bytes;
  }
  try {
    load(setting);
  } catch (const GpuFailure& failure) {
    if (wishes.demands_gpu()) throw Error(failure.advice());
    setting.devices = {.reason = fmt::format("the GPU failed while the model was loading: {}", failure.what())};
    wishes.gpu.reset();
    log_detail("Loading again on the CPU, since {}", setting.devices.reason);
    try {
      load(setting);
    } catch (const Error& error) {
      fail("{}\nThe CPU was tried because {}", error.what(), setting.devices.reason);
    }
  }
  if (options.speculates) {
    parts.engine->set_drafter(
        &parts.speculator.emplace(parts.draft ? &parts.draft->engine() : nullptr, parts.engine->vocabulary()));
  }
  parts.load_seconds = loading.seconds();
}

void LoadedModel::load(const Setting& setting) {
  Parts& parts = *parts_;
  ModelFiles& files = *parts.files;
  const auto& [wishes, isa, tenancy, machine, devices] = setting;
  const LoadOptions& options = wishes.options;
  const std::string stamp = options.uses_cluster() ? stamp_of_weights(files) : "";
  auto [spec, source] = files.open();
  // A host checks each request instead, and every other caller wants logits.
  if (tenancy == nullptr) check_can_write(spec);
  ModelFacts model{spec, source->tensors(), files.is_gguf()};
  const std::optional<CopyShelf> shelf = shelf_for(files, model);
  if (shelf) shelf->drop_stale();
  model.kept = kept_mixes(shelf);
  if (options.uses_cluster()) parts.cluster.emplace(model, wishes);
  Plan plan = parts.cluster ? parts.cluster->plan().plan : plan_or_refuse(model, machine, wishes);
  if (tenancy != nullptr && !parts.cluster) settle_in(model, machine, wishes, *tenancy, plan);
  if (options.needs_text) tokenizer();
  const DeviceFacts* root = parts.cluster ? &parts.cluster->crew().nodes[0].facts : nullptr;
  parts.device = root != nullptr ? root->device : device_text(machine, isa, spec, plan);
  parts.device_reason = root != nullptr ? root->reason : caravan::device_reason(devices, spec, plan, options);
  const auto announce = [&] {
    log_device(device_line(parts.device, parts.device_reason), setting.machine, setting.isa, plan);
    log_plan(model, plan, setting.wishes);
  };
  // A GPU is named only once it has the model.
  if (!plan.gpu) announce();

  std::unique_ptr<TensorSource> weights = planned_weights(files, std::move(source), shelf, plan, wishes.picks_mix);
  release_freed_memory();
  if (parts.cluster) {
    parts.cluster->load(std::move(weights), stamp);
    parts.engine.emplace(*parts.cluster, spec, parts.cluster->plan().plan.capacity);
  } else {
    parts.local.emplace(spec, plan, isa, std::move(weights));
    parts.engine.emplace(*parts.local, spec, plan.capacity, guard_cache(spec, plan, free_memory_bytes));
  }
  if (plan.gpu) {
    announce();
    parts.gpu = {plan.gpu->layers, plan.gpu->bytes.on_device(), !cpu_slice(spec, plan), plan.gpu->device.shares_memory};
  }
  parts.spec = spec;
  parts.type = type_name(plan);
  parts.alone = {host_name(), "", parts.device, "the whole model", plan.bytes.total(), plan.budget_bytes};
  parts.weight_bytes_per_token = bytes_per_token(spec, plan);
}

LoadedModel::~LoadedModel() = default;

Engine& LoadedModel::engine() { return *parts_->engine; }

const Tokenizer& LoadedModel::tokenizer() {
  if (!parts_->tokenizer) parts_->tokenizer = parts_->files->tokenizer();
  return *parts_->tokenizer;
}

const std::optional<ChatTemplate>& LoadedModel::chat_template() {
  // Ollama gives such models a template too, which only passes the text on.
  if (!parts_->chat_template && only_embeds(spec())) parts_->chat_template.emplace(std::nullopt);
  if (!parts_->chat_template) parts_->chat_template.emplace(parts_->files->chat_template(parts_->replacement_template));
  return *parts_->chat_template;
}

std::string LoadedModel::device() const {
  const std::optional<ClusterUse> use = cluster();
  if (!use) return parts_->device;
  const std::string& root = parts_->cluster->crew().nodes[0].facts.device;
  if (use->nodes == 1) return root;
  return fmt::format("{} and {} worker{}, {} split", root, use->nodes - 1, use->nodes == 2 ? "" : "s", use->split);
}

std::string LoadedModel::device_reason() const { return parts_->device_reason; }

GpuUse LoadedModel::gpu() const {
  GpuUse use = parts_->gpu;
  if (parts_->draft) {
    use.bytes += parts_->draft->parts_->gpu.bytes;
    use.shares_memory |= parts_->draft->parts_->gpu.shares_memory;
  }
  return use;
}

bool LoadedModel::is_broken() const {
  const auto is_broken = [](const Parts& parts) { return parts.local && parts.local->is_broken(); };
  return is_broken(*parts_) || (parts_->draft && is_broken(*parts_->draft->parts_));
}

const ModelSpec& LoadedModel::spec() const { return parts_->spec; }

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
