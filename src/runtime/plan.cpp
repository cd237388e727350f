#include "runtime/plan.h"

#include <algorithm>

#include "base/encoding.h"
#include "base/error.h"
#include "base/size.h"
#include "runtime/footprint.h"

namespace caravan {
namespace {

constexpr int kDefaultBatch = 512;
constexpr int kSmallestBatch = 32;
// Without --context, a model is squeezed down to this context before it is refused.
constexpr int kSmallestContext = 512;
// `auto` gives up precision rather than go below this context.
constexpr int kComfortableContext = 4096;
// Four bits cost models up to this size too much; larger ones gain more from the speed.
constexpr int64_t kMostParametersForEightBits = 4'000'000'000;
// The program, its libraries, the tokenizer and the loader's buffers.
constexpr uint64_t kProgramBytes = uint64_t{80} << 20;

bool has_quantized(const TensorTable& tensors) {
  return std::ranges::any_of(tensors, [](const auto& tensor) { return is_quantized(tensor.second.type); });
}

class Planner {
 public:
  Planner(const ModelSpec& spec, const TensorTable& stored, const Machine& machine, const LoadOptions& options)
      : spec_(spec), stored_(stored), machine_(machine), options_(options), tensors_(tensor_specs(spec)) {}

  Plan plan() const {
    const int wanted = options_.context.value_or(options_.expected_tokens > 0
                                                     ? std::min(options_.expected_tokens, spec_.trained_context)
                                                     : spec_.trained_context);
    if (wanted > spec_.trained_context) {
      fail("--context {} is more than the {} tokens that this model was made for. Ask for that many or fewer.", wanted,
           spec_.trained_context);
    }
    const int least = options_.context ? wanted : std::min(wanted, kSmallestContext);
    const std::vector<std::optional<WeightType>> types = candidate_types();
    for (const std::optional<WeightType>& type : types) {
      const bool last = &type == &types.back();
      Plan plan = with_weights(type);
      if (fit(plan, last ? least : std::max(least, std::min(wanted, kComfortableContext)), wanted)) return plan;
    }
    refuse(types.back(), least);
  }

 private:
  std::vector<std::optional<WeightType>> candidate_types() const {
    const std::string choice = to_lower(options_.quantize);
    if (choice == "none" || has_quantized(stored_)) return {std::nullopt};
    if (choice == "q8_0") return {WeightType::q8_0};
    int64_t parameters = 0;
    for (const auto& [name, info] : stored_) parameters += info.rows() * info.columns();
    if (choice == "q4_0" || parameters > kMostParametersForEightBits) return {WeightType::q4_0};
    return {WeightType::q8_0, WeightType::q4_0};
  }

  Plan with_weights(std::optional<WeightType> type) const {
    Plan plan;
    plan.kv = to_lower(options_.kv) == "q8_0" ? KvType::q8_0 : KvType::f16;
    plan.threads = options_.threads.value_or(machine_.usable_cores);
    plan.budget_bytes = memory_budget(machine_, options_);
    for (const TensorSpec& tensor : tensors_) {
      TensorInfo& info = plan.tensors[tensor.name] = stored_.at(tensor.name);
      if (!tensor.is_matrix()) {
        plan.weight_bytes += resident_bytes(spec_, tensor, info.type);
        continue;
      }
      if (type && info.columns() % type_info(*type).block_values == 0) {
        // Errors in the output matrix reach the logits undamped.
        const bool reads_out = tensor.role == (spec_.tied_output ? Role::embedding : Role::output);
        info.type = reads_out ? WeightType::q8_0 : *type;
        plan.quantize_to = type;
      }
      plan.weight_bytes += resident_bytes(spec_, tensor, info.type);
    }
    return plan;
  }

  // Sets what depends on the context and the batch size, and says whether it fits.
  bool size(Plan& plan, int context, int batch) const {
    const int sequences = options_.sequences;
    const int rows = static_cast<int>(std::min<int64_t>(batch, int64_t{context} * sequences));
    plan.capacity = {context, rows, options_.scoring ? rows : std::min(rows, sequences), {}};
    plan.cache_bytes = 0;
    for (const int window : cache_windows(spec_)) {
      const int64_t reach = window == 0 ? context : std::min<int64_t>(context, int64_t{window} + rows + kPageTokens);
      const int64_t pages = int64_t{pages_for(static_cast<int>(reach))} * sequences;
      plan.capacity.pages.push_back(static_cast<int>(std::min<int64_t>(pages, INT32_MAX)));
      for (const LayerSpec& layer : spec_.layers) {
        if (layer.window == window) plan.cache_bytes += pages * page_bytes({plan.kv, layer.kv_heads, layer.head_size});
      }
    }
    plan.scratch_bytes = kProgramBytes + working_bytes(spec_, plan.tensors, plan.capacity, plan.threads);
    return plan.total_bytes() <= plan.budget_bytes;
  }

  // The longest context from `least` to `wanted` that fits, with a smaller batch if that is what it takes.
  bool fit(Plan& plan, int least, int wanted) const {
    int batch = options_.batch.value_or(kDefaultBatch);
    for (; !size(plan, least, batch); batch /= 2) {
      if (options_.batch || batch <= kSmallestBatch) return false;
    }
    while (least < wanted) {
      const int middle = wanted - (wanted - least) / 2;
      size(plan, middle, batch) ? least = middle : wanted = middle - 1;
    }
    return size(plan, least, batch);
  }

  [[noreturn]] void refuse(std::optional<WeightType> type, int context) const {
    Plan plan = with_weights(type);
    fit(plan, context, context);
    std::string ways;
    const int smallest = std::min(context, kSmallestContext);
    if (Plan shorter = plan; context > smallest && fit(shorter, smallest, context)) {
      ways += fmt::format("use --context {} or less; ", shorter.capacity.context);
    }
    if (!has_quantized(stored_)) {
      for (const WeightType smaller : {WeightType::q8_0, WeightType::q4_0}) {
        if (Plan other = with_weights(smaller); !fit(other, context, context)) continue;
        ways += fmt::format("use --quantize {}; ", to_lower(type_info(smaller).name));
        break;
      }
    }
    const bool limited = plan.budget_bytes < machine_.memory_budget;
    fail(
        "The model does not fit in memory. It needs {} (weights {}, a context of {} tokens {}, working memory {}), "
        "and {} is {}. Ways out: {}{}; or choose a smaller model.",
        format_size(plan.total_bytes()), format_size(plan.weight_bytes), context, format_size(plan.cache_bytes),
        format_size(plan.scratch_bytes), limited ? "--max-memory" : "what this machine can spare",
        format_size(plan.budget_bytes), ways, limited ? "raise --max-memory" : "close other programs");
  }

  const ModelSpec& spec_;
  const TensorTable& stored_;
  const Machine& machine_;
  const LoadOptions& options_;
  const std::vector<TensorSpec> tensors_;
};

}  // namespace

void check_options(const LoadOptions& options) {
  const std::string quantize = to_lower(options.quantize);
  if (quantize != "auto" && quantize != "none" && quantize != "q8_0" && quantize != "q4_0") {
    fail("Caravan cannot quantize to \"{}\". --quantize takes auto, none, q8_0 or q4_0.", options.quantize);
  }
  if (const std::string kv = to_lower(options.kv); kv != "f16" && kv != "q8_0") {
    fail("There is no KV cache type \"{}\". --kv takes f16 or q8_0.", options.kv);
  }
  if (options.device != "auto" && options.device != "cpu") {
    fail("The device \"{}\" cannot be used: this build runs on the CPU alone. Use --device cpu.", options.device);
  }
}

uint64_t memory_budget(const Machine& machine, const LoadOptions& options) {
  return std::min(machine.memory_budget, options.max_memory.value_or(machine.memory_budget));
}

Plan make_plan(const ModelSpec& spec, const TensorTable& stored, const Machine& machine, const LoadOptions& options) {
  check_options(options);
  return Planner(spec, stored, machine, options).plan();
}

}  // namespace caravan
