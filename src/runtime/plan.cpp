#include "runtime/plan.h"

#include <utility>

#include "base/bisection.h"
#include "base/error.h"
#include "model/tensor_totals.h"
#include "model/tensors.h"
#include "runtime/footprint.h"

namespace caravan {
namespace {

constexpr int kDefaultBatch = 512;
constexpr int kSmallestBatch = 32;
// A GPU's layers count for more than its batch, down to this size.
constexpr int kSmallestBatchForLayers = 128;
// From disk, every byte of cache is one more to read at each step.
constexpr int kContextFromDisk = 2048;
// Four bits cost models up to this size too much; larger ones gain more from the speed.
constexpr uint64_t kMostParametersForEightBits = 4'000'000'000;

// A recurrent state is as large as thousands of tokens' keys, so where memory shortens the context there are fewer too.
constexpr int kContextForEachState = 1024;
constexpr int kLeastSpareStates = 2;
constexpr int kCheckpointStates = 3;
// While a reply is written, the window at the end of its prompt is kept for the next turn, in up to so many more
// tokens.
constexpr int kMostCheckpointTokens = 1024;

// Measured; docs/memory.md has the figures.
constexpr uint64_t kProgramBytes = uint64_t{16} << 20;
constexpr uint64_t kThreadBytes = uint64_t{128} << 10;
// For each token of the vocabulary, with its share of the merges: in the tokenizer, in a GGUF file's keys, and at the
// peak of parsing a tokenizer.json.
constexpr uint64_t kTokenizerBytes = 112;
constexpr uint64_t kGgufKeyBytes = 96;
constexpr uint64_t kParsingBytes = 224;
// The same, in the index that grammars walk.
constexpr uint64_t kIndexBytes = 40;
// For each token of a sequence: its text, and its id in the prompt, the engine and the reply.
constexpr uint64_t kTextBytes = 64;
// A thread converts a panel of rows at a time while loading, and about a megabyte while writing a copy.
constexpr uint64_t kRowsPerRead = 32;
constexpr uint64_t kBytesPerWrite = uint64_t{1} << 20;

// The allocator may keep these buffers for good, so they count beside the cache.
uint64_t loading_bytes(const ModelFacts& model, const Plan& plan) {
  uint64_t most = 0;
  for (const auto& [name, info] : plan.tensors) {
    if (info.shape.size() < 2) continue;
    const uint64_t row = row_bytes(info.type, info.columns());
    const uint64_t stored_row = row_bytes(model.stored.at(name).type, info.columns());
    const bool converts = plan.origin == Origin::converted || plan.origin == Origin::new_copy;
    const uint64_t rows = plan.origin == Origin::new_copy ? std::max(kRowsPerRead, kBytesPerWrite / row) : kRowsPerRead;
    most = std::max(most, std::min<uint64_t>(rows, info.rows()) * (row + (converts ? stored_row : 0)));
  }
  return most * plan.threads;
}

void check_word(std::string_view option, const std::string& word, std::span<const std::string_view> known) {
  if (std::ranges::count(known, word) == 0) fail("{} does not take \"{}\".", option, word);
}

struct StoredMatrix {
  int rank = 0;
  uint64_t bytes = 0;  // if it is resident
  std::string name;
};

class Planner {
 public:
  Planner(const ModelFacts& model, const Machine& machine, const Wishes& wishes, const RoomTest& has_room)
      : has_room_(has_room),
        model_(model),
        spec_(model.spec),
        machine_(machine),
        wishes_(wishes),
        options_(wishes.options),
        tensors_(tensor_specs(spec_)),
        wanted_(wanted_context(spec_, options_)),
        least_(options_.context ? wanted_ : std::min(wanted_, kSmallestContext)) {}

  Plan plan() const {
    Plan best = best_plan();
    if (wishes_.gpu && !best.gpu) {
      Plan one_layer = best;
      place(one_layer, last_stage_start(spec_) > 0 ? 1 : static_cast<int>(spec_.layers.size()));
      size(one_layer, std::clamp(kComfortableContext, least_, best.capacity.context), batches().back());
      best.declined_gpu = one_layer.gpu;
    }
    return best;
  }

 private:
  Plan best_plan() const {
    const std::vector<std::optional<Mix>> mixes = candidates();
    for (const int floor : {std::clamp(kComfortableContext, least_, wanted_), least_}) {
      if (std::optional<Plan> plan = best_reaching(mixes, floor)) return std::move(*plan);
    }
    if (options_.from_disk) {
      const auto kept = std::find_if(mixes.rbegin(), mixes.rend(), [&](auto mix) { return is_kept(mix); });
      Plan plan = with_weights(kept == mixes.rend() ? mixes.back() : *kept);
      const bool has_file = plan.origin == Origin::files ? model_.is_gguf : plan.origin != Origin::converted;
      if (has_file) return from_disk(plan);
    }
    Plan nearest = with_weights(mixes.back());
    fit(nearest, least_, least_);
    if (wishes_.gpu && !wishes_.gpu->shares_memory && !nearest.gpu) {
      Plan relieved = nearest;
      fit_on_gpu(relieved, least_, least_);
      if (relieved.gpu->fits() && relieved.bytes.total() < nearest.bytes.total()) return relieved;
    }
    return nearest;
  }

  bool knows_context() const { return options_.context || options_.expected_tokens > 0; }
  bool is_kept(std::optional<Mix> mix) const { return mix && model_.kept.contains(*mix); }

  // Most precise first.
  std::vector<std::optional<Mix>> candidates() const {
    if (!model_.can_be_quantized()) return {std::nullopt};
    // Encoders are small, and their vectors are stored and compared with those of other programs.
    if (!wishes_.picks_mix || spec_.is_encoder) return {wishes_.mix};
    const Mix first = parameter_count(model_.stored) > kMostParametersForEightBits ? Mix::q4_k_m : Mix::q8_0;
    return {std::ranges::find(kLoadMixes, first), std::end(kLoadMixes)};
  }

  // The most precise mix that leaves a context of `floor`. A kept copy that is one step poorer saves making another.
  std::optional<Plan> best_reaching(std::span<const std::optional<Mix>> mixes, int floor) const {
    for (auto mix = mixes.begin(); mix != mixes.end(); ++mix) {
      // If none leaves a comfortable context, the smallest leaves the longest.
      const bool squeezed = floor < std::min(wanted_, kComfortableContext);
      if (squeezed && mix + 1 != mixes.end() && !is_kept(*mix)) continue;
      Plan plan = with_weights(*mix);
      if (!fit(plan, floor, wanted_)) continue;
      if (is_kept(*mix) || mix + 1 == mixes.end() || !is_kept(mix[1])) return plan;
      Plan poorer = with_weights(mix[1]);
      return fit(poorer, floor, wanted_) ? poorer : plan;
    }
    return std::nullopt;
  }

  Plan with_weights(std::optional<Mix> mix) const {
    Plan plan{.kv = wishes_.kv,
              .threads = options_.threads.value_or(machine_.usable_cores),
              .budget_bytes = memory_budget(machine_, options_)};
    for (const TensorSpec& tensor : tensors_) plan.tensors[tensor.name] = model_.stored.at(tensor.name);
    if (mix) {
      plan.tensors = in_mix(spec_, plan.tensors, *mix);
      plan.mix = mix;
      plan.origin = is_kept(mix) ? Origin::kept_copy : wishes_.picks_mix ? Origin::new_copy : Origin::converted;
    }
    plan.bytes.loading = loading_bytes(model_, plan);
    const uint64_t vocabulary = spec_.vocabulary;
    plan.bytes.program =
        kProgramBytes + options_.reserved_bytes + plan.threads * kThreadBytes +
        vocabulary * (kTokenizerBytes + (model_.is_gguf ? kGgufKeyBytes : 0) + (options_.constrains ? kIndexBytes : 0));
    plan.bytes.startup = kProgramBytes + options_.reserved_bytes + vocabulary * kParsingBytes;
    return plan;
  }

  // Gives the GPU so many layers, and the CPU the rest.
  void place(Plan& plan, int layers) const {
    plan.gpu.reset();
    if (layers > 0) plan.gpu = GpuPart{*wishes_.gpu, layers, {}, gpu_budget(*wishes_.gpu)};
    plan.bytes.weights = 0;
    const std::optional<Slice> slice = cpu_slice(spec_, plan);
    for (const TensorSpec& tensor : tensors_) {
      if (!slice || plan.on_disk.contains(tensor.name)) continue;
      plan.bytes.weights += resident_bytes(spec_, *slice, tensor, plan.tensors.at(tensor.name).type);
    }
  }

  // Sets what depends on the context and the batch size, and says whether it fits.
  bool size(Plan& plan, int context, int batch) const {
    plan.capacity = capacity_for(spec_, options_.sequences, options_.readout_rows(), options_.scoring, context, batch);
    size_caches_and_gpu(spec_, plan);
    plan.bytes.working = plan.bytes.loading + most_streaming_bytes(plan) + kTextBytes * context * options_.sequences;
    if (const std::optional<Slice> slice = cpu_slice(spec_, plan)) {
      plan.bytes.working += working_bytes(spec_, *slice, plan.tensors, plan.capacity, plan.threads);
    }
    return (!plan.gpu || plan.gpu->fits()) && has_room_(plan);
  }

  uint64_t most_streaming_bytes(const Plan& plan) const {
    uint64_t most = 0;
    for (const TensorSpec& tensor : tensors_) {
      if (!plan.on_disk.contains(tensor.name)) continue;
      most = std::max(most, streaming_bytes(spec_, tensor, plan.tensors.at(tensor.name).type, plan.threads));
    }
    return most;
  }

  // Largest first.
  std::vector<int> batches() const {
    std::vector<int> sizes{options_.batch.value_or(kDefaultBatch)};
    while (!options_.batch && sizes.back() > kSmallestBatch) sizes.push_back(sizes.back() / 2);
    return sizes;
  }

  // Settles the layers, the batch and the context, in that order. The context is from `least` to `wanted`.
  bool fit(Plan& plan, int least, int wanted) const {
    if (!wishes_.gpu) return fit_on_cpu(plan, least, wanted);
    const bool may_decline = !wishes_.demands_gpu();
    if (may_decline && wishes_.gpu->shares_memory && !plan.on_disk.empty()) return fit_on_cpu(plan, least, wanted);
    const auto fit_anywhere = [&](int floor) {
      return fit_on_gpu(plan, floor, wanted) || (may_decline && fit_on_cpu(plan, floor, wanted));
    };
    // Tokens that are known to come count for more than layers.
    return (knows_context() && least < wanted && fit_anywhere(wanted)) || fit_anywhere(least);
  }

  bool fit_on_cpu(Plan& plan, int least, int wanted) const {
    place(plan, 0);
    return std::ranges::any_of(batches(), [&](int batch) { return lengthen(plan, least, wanted, batch); });
  }

  bool fit_on_gpu(Plan& plan, int least, int wanted) const {
    const int all = static_cast<int>(spec_.layers.size());
    const int most_of_some = std::min(last_stage_start(spec_), options_.gpu_layers.value_or(all));
    const int most = options_.gpu_layers.value_or(all) >= all ? all : most_of_some;
    if (most == 0 && !wishes_.demands_gpu()) return false;
    if (most == 0) fail("This model's layers share one cache, so a GPU takes all or none. Leave --gpu-layers out.");
    const std::vector<int> sizes = batches();
    place(plan, most);
    for (const int batch : sizes) {
      if (batch >= std::min(sizes[0], kSmallestBatchForLayers) && lengthen(plan, least, wanted, batch)) return true;
    }
    return std::ranges::any_of(sizes, [&](int batch) {
      // On a GPU with its own memory, each further layer only leaves more room in the machine's.
      const auto holds_layers = [&](int layers) {
        place(plan, layers);
        return size(plan, least, batch) || (!wishes_.gpu->shares_memory && plan.gpu->fits());
      };
      const bool holds_all = most == all && (most_of_some == 0 || holds_layers(all));
      place(plan, holds_all ? all : largest_passing(1, most_of_some, holds_layers));
      return lengthen(plan, least, wanted, batch);
    });
  }

  // The longest context that fits with the plan's layers, if `least` does.
  bool lengthen(Plan& plan, int least, int wanted, int batch) const {
    if (!size(plan, least, batch)) return false;
    const auto allows = [&](int context) {
      if (!size(plan, context, batch)) return false;
      return !plan.gpu || knows_context() ||
             (context <= kLongestGpuContext && plan.gpu->bytes.keys_and_values() <= kMostGpuCacheBytes);
    };
    return size(plan, largest_passing(least, wanted, allows), batch);
  }

  // The most worth keeping come first. A token reads only a few of the experts, and one row of the embedding.
  std::vector<StoredMatrix> matrices_by_worth(const Plan& plan) const {
    const std::optional<Slice> slice = cpu_slice(spec_, plan);
    std::map<std::string, StoredMatrix> by_name;
    for (const TensorSpec& tensor : tensors_) {
      if (!tensor.is_matrix() || !slice || !holds(*slice, spec_, tensor)) continue;
      const TensorInfo& info = plan.tensors.at(tensor.name);
      const int rank = is_looked_up(spec_, tensor) ? 2 : (tensor.experts > 0 ? 1 : 0);
      by_name.try_emplace(tensor.name, StoredMatrix{rank, 0, tensor.name}).first->second.bytes +=
          resident_bytes(spec_, *slice, tensor, info.type);
    }
    std::vector<StoredMatrix> matrices;
    matrices.reserve(by_name.size());
    for (const auto& [name, matrix] : by_name) matrices.push_back(matrix);
    std::ranges::stable_sort(matrices, {},
                             [](const StoredMatrix& matrix) { return std::pair(matrix.rank, matrix.bytes); });
    return matrices;
  }

  // Sizes the rest with every matrix of the CPU's on disk, and then takes back all that fit.
  Plan from_disk(Plan plan) const {
    for (const StoredMatrix& matrix : matrices_by_worth(plan)) plan.on_disk.insert(matrix.name);
    if (!fit(plan, least_, knows_context() ? wanted_ : std::min(wanted_, kContextFromDisk))) return plan;
    const std::vector<StoredMatrix> matrices = matrices_by_worth(plan);
    plan.on_disk.clear();
    for (const StoredMatrix& matrix : matrices) plan.on_disk.insert(matrix.name);
    for (const StoredMatrix& matrix : matrices) {
      plan.bytes.weights += matrix.bytes;
      if (plan.fits()) {
        plan.on_disk.erase(matrix.name);
      } else {
        plan.bytes.weights -= matrix.bytes;
      }
    }
    size(plan, plan.capacity.context, plan.capacity.batch_rows);
    return plan;
  }

  const RoomTest& has_room_;
  const ModelFacts& model_;
  const ModelSpec& spec_;
  const Machine& machine_;
  const Wishes& wishes_;
  const LoadOptions& options_;
  const std::vector<TensorSpec> tensors_;
  const int wanted_;
  const int least_;
};

}  // namespace

Wishes::Wishes(LoadOptions given)
    : options(std::move(given)),
      picks_mix(options.quantize == "auto"),
      mix(mix_named(options.quantize)),
      kv(options.kv == "f16" ? KvType::f16 : KvType::q8_0),
      device(DeviceWish::parse(options.device)) {
  check_word("--quantize", options.quantize, kQuantizeWords);
  check_word("--kv", options.kv, kCacheWords);
  if (demands_gpu() && options.gpu_layers == 0) {
    fail("--device {} asks for a GPU, and --gpu-layers 0 leaves it nothing to do. Leave one of them out.",
         options.device);
  }
  if (options.gpu_layers && options.uses_cluster()) {
    fail("--gpu-layers is for one machine. In a cluster, each device gets what it holds; --device cpu spares the GPU.");
  }
}

bool ModelFacts::can_be_quantized() const {
  const auto has_blocks = [](const TensorTable& tensors) {
    return std::ranges::any_of(tensors, [](const auto& tensor) {
      return is_quantized(tensor.second.type) && !is_trained_quantized(tensor.second);
    });
  };
  return !has_blocks(stored) && has_blocks(in_mix(spec, stored, Mix::q8_0));
}

Slice gpu_slice(const ModelSpec& spec, const Plan& plan) { return Slice::local_stage(spec, {0, plan.gpu->layers}); }

std::optional<Slice> cpu_slice(const ModelSpec& spec, const Plan& plan) {
  const Range layers{plan.gpu ? plan.gpu->layers : 0, static_cast<int>(spec.layers.size())};
  if (layers.size() == 0) return std::nullopt;
  return Slice::local_stage(spec, layers);
}

void size_caches_and_gpu(const ModelSpec& spec, Plan& plan) {
  const std::optional<Slice> slice = cpu_slice(spec, plan);
  plan.bytes.cache = slice ? cache_bytes(spec, *slice, plan.kv, plan.capacity.pages) : 0;
  plan.bytes.gpu = 0;
  if (!plan.gpu) return;
  GpuPart& gpu = *plan.gpu;
  gpu.bytes = gpu_footprint(spec, gpu_slice(spec, plan), plan.tensors, plan.kv, plan.capacity, gpu.device.limits);
  plan.bytes.gpu = gpu.bytes.host + (gpu.device.shares_memory ? gpu.bytes.on_device() : 0);
}

uint64_t memory_budget(const Machine& machine, const LoadOptions& options) {
  return std::min(machine.memory_budget, options.max_memory.value_or(machine.memory_budget));
}

Plan make_plan(const ModelFacts& model, const Machine& machine, const Wishes& wishes, const RoomTest& has_room) {
  return Planner(model, machine, wishes, has_room).plan();
}

int wanted_context(const ModelSpec& spec, const LoadOptions& options) {
  const int most = spec.trained_context;
  if (options.context.value_or(most) > most) {
    if (options.context_is_a_limit) return most;
    fail("--context {} is more than the {} tokens that this model was made for. Ask for that many or fewer.",
         *options.context, most);
  }
  return options.context.value_or(options.expected_tokens > 0 ? std::min(options.expected_tokens, most)
                                                              : usual_context(spec));
}

Capacity capacity_for(const ModelSpec& spec, int sequences, int concurrent, bool scoring, int context, int batch) {
  // An encoder reads each text in one batch.
  if (spec.is_encoder) batch = std::max(batch, context);
  const int rows = static_cast<int>(std::min<int64_t>(batch, int64_t{context} * sequences));
  Capacity capacity{context, rows, scoring ? rows : std::min(rows, std::max(sequences, concurrent)), {}};
  for (const int window : cache_windows(spec)) {
    if (window == kRecurrent) {
      capacity.pages.push_back(
          sequences + std::clamp(context / kContextForEachState, kLeastSpareStates, concurrent + kCheckpointStates));
      continue;
    }
    const int spare = std::max(rows, std::min(window, kMostCheckpointTokens) + 2 * kPageTokens);
    const int64_t reach = window == 0 ? context : std::min<int64_t>(context, int64_t{window} + spare + kPageTokens);
    const int64_t pages = int64_t{pages_for(static_cast<int>(reach))} * sequences;
    capacity.pages.push_back(static_cast<int>(std::min<int64_t>(pages, INT32_MAX)));
  }
  return capacity;
}

}  // namespace caravan
