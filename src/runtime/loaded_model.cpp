#include "runtime/loaded_model.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "base/size.h"
#include "base/stand_in.h"
#include "base/stopwatch.h"
#include "cpu/cpu_backend.h"
#include "model/converted.h"
#include "model/executor.h"
#include "runtime/model_files.h"
#include "runtime/plan.h"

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

// A folder is planned from its config. Of a GGUF file that is not here yet, only the size is known.
void check_fit_before_download(const ModelFiles& files, const Machine& machine, const LoadOptions& options) {
  if (files.missing_bytes() == 0) return;
  if (!files.is_gguf()) {
    const auto [spec, tensors] = files.outline();
    make_plan(spec, tensors, machine, options);
  } else if (files.missing_bytes() > memory_budget(machine, options)) {
    fail(
        "The model does not fit in memory: its weights are {}, and there is {} to use. Choose a smaller type or model.",
        format_size(files.missing_bytes()), format_size(memory_budget(machine, options)));
  }
}

// The type that holds most of the bytes.
std::string_view main_type(const TensorTable& tensors) {
  std::map<WeightType, uint64_t> bytes;
  for (const auto& [name, info] : tensors) bytes[info.type] += info.bytes();
  const auto most = std::ranges::max_element(bytes, {}, [](const auto& entry) { return entry.second; });
  return type_info(most->first).name;
}

void log_plan(const Plan& plan, const ModelSpec& spec, const TensorTable& stored, const LoadOptions& options) {
  const std::string type = plan.quantize_to
                               ? fmt::format("{} quantized to {}", main_type(stored), type_info(*plan.quantize_to).name)
                               : std::string(main_type(stored));
  const int context = plan.capacity.context;
  const bool squeezed = !options.context && context < spec.trained_context && context != options.expected_tokens;
  log_info("model: {}, {}, {}; context {} tokens{}", spec.family, type, format_size(plan.weight_bytes), context,
           squeezed ? fmt::format(" (memory does not allow all {})", spec.trained_context) : "");
  if (!plan.quantize_to && options.quantize != "auto" && options.quantize != "none") {
    log_info("--quantize {} changes nothing: it applies to 16- and 32-bit matrices whose width is a multiple of 32.",
             options.quantize);
  }
  log_detail("memory: weights {}, KV cache up to {}, working memory {}, of a budget of {}; batches of {} tokens",
             format_size(plan.weight_bytes), format_size(plan.cache_bytes), format_size(plan.scratch_bytes),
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
  uint64_t weight_bytes_per_token = 0;
  double load_seconds = 0;

  std::unique_ptr<Backend> backend;
  std::optional<Shard> shard;
  std::optional<LocalExecutor> executor;
  std::optional<Engine> engine;
};

LoadedModel::LoadedModel(const std::string& name, const LoadOptions& options) : parts_(std::make_unique<Parts>()) {
  Parts& parts = *parts_;
  check_options(options);
  const cpu::Isa isa = cpu::choose_isa();
  parts.replacement_template = read_template(options.chat_template);
  const Machine machine = probe_machine();
  ModelFiles& files = parts.files.emplace(name, true);
  check_fit_before_download(files, machine, options);
  // A folder's tokenizer is here before its weights are, so a fault in it costs no download.
  if (options.needs_text && !files.is_gguf() && files.missing_bytes() > 0) tokenizer();
  files.download();

  const Stopwatch loading;
  auto [spec, source] = files.open();
  if (options.needs_text) tokenizer();
  const Plan plan = make_plan(spec, source->tensors(), machine, options);
  parts.device =
      fmt::format("cpu ({}, {}, {} thread{})", machine.cpu_name, isa.name, plan.threads, plan.threads == 1 ? "" : "s");
  log_info("device: {}", parts.device);
  if (isa.name == "scalar")
    log_info("The scalar kernels are a plain reference, and several times slower than the rest.");
  log_plan(plan, spec, source->tensors(), options);

  source = converted(std::move(source), plan.tensors);
  parts.backend = cpu::make_backend(isa, plan.threads, plan.weight_bytes);
  parts.shard.emplace(*parts.backend, spec, Slice::whole(spec), *source, plan.kv, plan.capacity);
  parts.executor.emplace(*parts.shard);
  parts.engine.emplace(*parts.executor, spec, plan.capacity);

  // A token reads one row of the embedding, unless that is the output matrix too.
  parts.weight_bytes_per_token = plan.weight_bytes;
  if (!spec.tied_output) parts.weight_bytes_per_token -= plan.tensors.at("token_embd.weight").bytes();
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

std::string LoadedModel::device() const { return parts_->device; }

uint64_t LoadedModel::weight_bytes_per_token() const { return parts_->weight_bytes_per_token; }

double LoadedModel::load_seconds() const { return parts_->load_seconds; }

}  // namespace caravan
