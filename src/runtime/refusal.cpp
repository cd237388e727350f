#include "runtime/refusal.h"

#include "base/encoding.h"
#include "base/error.h"
#include "base/size.h"
#include "hub/aliases.h"
#include "hub/remote_repo.h"
#include "hub/selection.h"
#include "runtime/local_device.h"
#include "runtime/locate.h"
#include "runtime/plan_text.h"

namespace caravan {
namespace {

// An alias is known only by its size. This is left for its tokenizer, its working memory and a short context.
constexpr uint64_t kBesideWeightsBytes = uint64_t{192} << 20;
constexpr uint64_t kBesideWeightsDivisor = 8;

// "Q4_K_M" is a type and a size. "Q4_0_8_8" is another layout, and "Q2_K_XL" mixes in types that Caravan lacks.
bool is_runnable(const std::string& file_type) {
  std::string name = to_lower(file_type);
  if (name.ends_with("_k_s") || name.ends_with("_k_m") || name.ends_with("_k_l")) name.resize(name.size() - 2);
  return std::ranges::any_of(kWeightTypes, [&](const TypeInfo& type) { return name == to_lower(type.name); });
}

class Adviser {
 public:
  Adviser(const ModelFacts& model, const Machine& machine, const Wishes& wishes, const std::string& to_download)
      : to_download_(to_download),
        model_(model),
        machine_(machine),
        wishes_(wishes),
        nearest_(make_plan(model, machine, wishes)) {}

  std::vector<std::string> ways() && {
    other_devices();
    smaller_cache();
    if (const std::optional<std::string> name = smaller_file_on_hub()) {
      ways_.push_back("use " + *name);
    } else if (!model_.can_be_quantized()) {
      smaller_file();
    }
    if (model_.can_be_quantized()) smaller_mix();
    smaller_model();
    cluster();
    from_disk();
    more_memory();
    return std::move(ways_);
  }

 private:
  // The plan after a change of wishes, if it fits.
  template <class Change>
  std::optional<Plan> plan_with(const Change& change) const {
    Wishes other = wishes_;
    change(other);
    Plan plan = make_plan(model_, machine_, other);
    return plan.fits() ? std::optional(std::move(plan)) : std::nullopt;
  }

  void other_devices() {
    if (!wishes_.gpu) return;
    if (plan_with([](Wishes& other) { other.options.gpu_layers.reset(); }))
      ways_.emplace_back("leave out --gpu-layers");
    if (plan_with([](Wishes& other) { other.gpu.reset(); })) ways_.emplace_back("use --device cpu");
  }

  void smaller_cache() {
    const auto any_context = [](Wishes& other) {
      other.options.expected_tokens = other.options.context.value_or(other.options.expected_tokens);
      other.options.context.reset();
    };
    if (const auto plan = plan_with(any_context)) {
      ways_.push_back(fmt::format("use --context {} or less", plan->capacity.context));
    }
    if (plan_with([](Wishes& other) { other.kv = KvType::q8_0; })) ways_.emplace_back("use --kv q8_0");
    if (plan_with([](Wishes& other) { other.options.batch.reset(); })) ways_.emplace_back("leave out --batch");
    if (plan_with([](Wishes& other) { other.options.sequences = 1; }))
      ways_.emplace_back("run fewer sequences at once");
  }

  void smaller_mix() {
    for (const Mix mix : kLoadMixes) {
      const auto in_this_mix = [&](Wishes& other) {
        other.picks_mix = other.options.from_disk = false;
        other.mix = mix;
      };
      if (plan_with(in_this_mix)) return ways_.push_back(fmt::format("use --quantize {}", name_of(mix)));
    }
  }

  void smaller_file() {
    Wishes in_memory = wishes_;
    in_memory.options.from_disk = false;
    for (const Mix mix : kLoadMixes) {
      if (!make_plan({model_.spec, in_mix(model_.spec, model_.stored, mix), true}, machine_, in_memory).fits())
        continue;
      return ways_.push_back(fmt::format("use a {} file of this model", name_of(mix)));
    }
  }

  // The largest of the repository's other files that would fit, of the types that Caravan runs.
  std::optional<std::string> smaller_file_on_hub() const {
    if (to_download_.empty() || !model_.is_gguf || !nearest_.on_disk.empty()) return std::nullopt;
    const std::optional<HubName> name = meaning_of(to_download_).on_hub;
    if (!name) return std::nullopt;
    Listing files;
    try {
      files = RemoteRepo(HubSettings::from_environment(), name->repo).latest().files;
    } catch (const Error&) {
      return std::nullopt;
    }
    const uint64_t others = nearest_.bytes.total() - nearest_.bytes.weights;
    std::map<uint64_t, std::string> fitting;
    for (const auto& [stem, paths] : weights_by_model(files)) {
      uint64_t bytes = 0;
      for (const std::string& path : paths) bytes += files.at(path).size;
      // Matrices are padded in memory.
      if (stem.empty() || bytes + bytes / 64 + others > nearest_.budget_bytes) continue;
      const std::string type = shortest_type(stem, files);
      if (is_runnable(type)) fitting[bytes] = HubName{name->repo, type}.text();
    }
    return fitting.empty() ? std::nullopt : std::optional(fitting.rbegin()->second);
  }

  void smaller_model() {
    const uint64_t budget = nearest_.budget_bytes;
    const uint64_t room = budget - std::min(budget, kBesideWeightsBytes + budget / kBesideWeightsDivisor);
    std::string names;
    for (const Alias& alias : largest_aliases_within(std::min(room, nearest_.resident_weight_bytes() * 3 / 4), 2)) {
      names += (names.empty() ? ", such as " : " or ") + alias.name();
    }
    ways_.push_back("choose a smaller model" + names);
  }

  // A root needs room for the tokenizer, even if it holds no weights.
  void cluster() {
    if (nearest_.budget_bytes < std::max(nearest_.bytes.startup, nearest_.bytes.program + nearest_.bytes.working))
      return;
    ways_.emplace_back("use a cluster: run `caravan worker` on other devices, and add --workers auto");
  }

  void from_disk() {
    if (plan_with([](Wishes& other) { other.options.from_disk = true; })) {
      ways_.emplace_back("add --from-disk, which reads what does not fit at every step, and is slow");
    } else if (plan_with([](Wishes& other) { other.picks_mix = other.options.from_disk = true; })) {
      ways_.emplace_back("use --quantize auto with --from-disk, which is slow");
    }
  }

  void more_memory() {
    const uint64_t needed = nearest_.bytes.total();
    constexpr uint64_t kMiB = uint64_t{1} << 20;
    if (nearest_.gpu && !nearest_.gpu->fits()) return;
    if (needed <= machine_.memory_budget) {
      ways_.push_back(fmt::format("raise --max-memory to {}M or more", (needed + kMiB - 1) / kMiB));
    } else if (machine_.memory.address_space_left.value_or(needed) < needed) {
      ways_.emplace_back("raise the limit of ulimit -v");
    } else if (needed < machine_.memory.cgroup_limit.value_or(machine_.memory.installed)) {
      ways_.push_back(fmt::format("close other programs, to free {}", format_size(needed - machine_.memory_budget)));
    } else if (machine_.memory.cgroup_limit && needed < machine_.memory.installed) {
      ways_.emplace_back("raise the container's memory limit");
    }
  }

  const std::string& to_download_;
  const ModelFacts& model_;
  const Machine& machine_;
  const Wishes& wishes_;
  const Plan nearest_;
  std::vector<std::string> ways_;
};

}  // namespace

std::vector<std::string> ways_out(const ModelFacts& model, const Machine& machine, const Wishes& wishes,
                                  const std::string& to_download) {
  return Adviser(model, machine, wishes, to_download).ways();
}

Plan plan_or_refuse(const ModelFacts& model, const Machine& machine, const Wishes& wishes,
                    const std::string& to_download) {
  Plan plan = make_plan(model, machine, wishes);
  if (plan.fits()) return plan;
  std::string ways;
  for (const std::string& way : ways_out(model, machine, wishes, to_download)) ways += "\n  " + way;
  if (plan.gpu && !plan.gpu->fits()) {
    fail("The GPU cannot be used: {}. Ways out:{}", why_no_layer_fits(*plan.gpu), ways);
  }
  MemoryParts bytes = plan.bytes;
  std::string beside;
  if (plan.gpu && plan.gpu->device.shares_memory) {
    bytes.weights += plan.gpu->bytes.weights;
    bytes.cache += plan.gpu->bytes.cache;
  } else if (plan.gpu) {
    beside = fmt::format(" beside the {} layers on {}", plan.gpu->layers, gpu_text(plan.gpu->device));
  }
  const uint64_t total = plan.bytes.total();
  fail(
      "The model does not fit in memory. It needs {}{} (weights {} in {}, a context of {} tokens {}, working memory "
      "{}), and {} is {}. Ways out:{}",
      format_size(total), beside, format_size(bytes.weights), type_name(plan), plan.capacity.context,
      format_size(bytes.cache), format_size(total - bytes.weights - bytes.cache),
      plan.budget_bytes < machine.memory_budget ? "--max-memory" : "what this machine can spare",
      format_size(plan.budget_bytes), ways);
}

}  // namespace caravan
