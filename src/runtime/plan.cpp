#include "runtime/plan.h"

#include <utility>

#include "base/encoding.h"
#include "base/error.h"
#include "model/tensors.h"
#include "runtime/footprint.h"

namespace caravan {
namespace {

constexpr int kDefaultBatch = 512;
constexpr int kSmallestBatch = 32;
// From disk, every byte of cache is one more to read at each step.
constexpr int kContextFromDisk = 2048;
// Four bits cost models up to this size too much; larger ones gain more from the speed.
constexpr int64_t kMostParametersForEightBits = 4'000'000'000;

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
    return nearest;
  }

 private:
  bool is_kept(std::optional<Mix> mix) const { return mix && model_.kept.contains(*mix); }

  // Most precise first.
  std::vector<std::optional<Mix>> candidates() const {
    if (!model_.can_be_quantized()) return {std::nullopt};
    if (!wishes_.picks_mix) return {wishes_.mix};
    int64_t parameters = 0;
    for (const auto& [name, info] : model_.stored) parameters += info.rows() * info.columns();
    const Mix first = parameters > kMostParametersForEightBits ? Mix::q4_k_m : Mix::q8_0;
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
    for (const TensorSpec& tensor : tensors_)
      plan.bytes.weights += resident_bytes(spec_, tensor, plan.tensors.at(tensor.name).type);
    const uint64_t vocabulary = spec_.vocabulary;
    plan.bytes.program =
        kProgramBytes + options_.reserved_bytes + plan.threads * kThreadBytes +
        vocabulary * (kTokenizerBytes + (model_.is_gguf ? kGgufKeyBytes : 0) + (options_.constrains ? kIndexBytes : 0));
    plan.bytes.startup = kProgramBytes + options_.reserved_bytes + vocabulary * kParsingBytes;
    return plan;
  }

  // Sets what depends on the context and the batch size, and says whether it fits.
  bool size(Plan& plan, int context, int batch) const {
    plan.capacity = capacity_for(spec_, options_.sequences, options_.readout_rows(), options_.scoring, context, batch);
    const Slice whole = Slice::whole(spec_);
    plan.bytes.cache = cache_bytes(spec_, whole, plan.kv, plan.capacity.pages);
    plan.bytes.loading = loading_bytes(model_, plan);
    plan.bytes.working = working_bytes(spec_, whole, plan.tensors, plan.capacity, plan.threads) + plan.bytes.loading +
                         most_streaming_bytes(plan) + kTextBytes * context * options_.sequences;
    return has_room_(plan);
  }

  uint64_t most_streaming_bytes(const Plan& plan) const {
    uint64_t most = 0;
    for (const TensorSpec& tensor : tensors_) {
      if (!plan.on_disk.contains(tensor.name)) continue;
      most = std::max(most, streaming_bytes(spec_, tensor, plan.tensors.at(tensor.name).type, plan.threads));
    }
    return most;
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

  // The most worth keeping come first. A token reads only a few of the experts, and one row of the embedding.
  std::vector<StoredMatrix> matrices_by_worth(const Plan& plan) const {
    std::map<std::string, StoredMatrix> by_name;
    for (const TensorSpec& tensor : tensors_) {
      if (!tensor.is_matrix()) continue;
      const TensorInfo& info = plan.tensors.at(tensor.name);
      const int rank = tensor.role == Role::embedding && !spec_.tied_output ? 2 : (tensor.experts > 0 ? 1 : 0);
      by_name.try_emplace(tensor.name, StoredMatrix{rank, 0, tensor.name}).first->second.bytes +=
          resident_bytes(spec_, tensor, info.type);
    }
    std::vector<StoredMatrix> matrices;
    matrices.reserve(by_name.size());
    for (const auto& [name, matrix] : by_name) matrices.push_back(matrix);
    std::ranges::stable_sort(matrices, {},
                             [](const StoredMatrix& matrix) { return std::pair(matrix.rank, matrix.bytes); });
    return matrices;
  }

  // Sizes the rest with every matrix on disk, and then takes back all that fit.
  Plan from_disk(Plan plan) const {
    const std::vector<StoredMatrix> matrices = matrices_by_worth(plan);
    for (const StoredMatrix& matrix : matrices) {
      plan.on_disk.insert(matrix.name);
      plan.bytes.weights -= matrix.bytes;
    }
    const bool is_known = options_.context || options_.expected_tokens > 0;
    if (!fit(plan, least_, is_known ? wanted_ : std::min(wanted_, kContextFromDisk))) return plan;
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

Wishes::Wishes(LoadOptions given) : options(std::move(given)), mix(mix_named(options.quantize)) {
  const std::string quantize = to_lower(options.quantize);
  picks_mix = quantize == "auto";
  if (!picks_mix && quantize != "none" && std::ranges::count(kLoadMixes, mix) == 0) {
    fail("Caravan cannot quantize to \"{}\". --quantize takes auto, none, q8_0, q6_k, q5_k_m, q4_k_m or q4_0.",
         options.quantize);
  }
  const std::string cache = to_lower(options.kv);
  if (cache != "f16" && cache != "q8_0") fail("There is no KV cache type \"{}\". --kv takes f16 or q8_0.", options.kv);
  kv = cache == "f16" ? KvType::f16 : KvType::q8_0;
  if (options.device != "auto" && options.device != "cpu") {
    fail("The device \"{}\" cannot be used: this build has no GPU back end. Use --device cpu.", options.device);
  }
}

bool ModelFacts::can_be_quantized() const {
  const auto has_blocks = [](const TensorTable& tensors) {
    return std::ranges::any_of(tensors, [](const auto& tensor) { return is_quantized(tensor.second.type); });
  };
  return !has_blocks(stored) && has_blocks(in_mix(spec, stored, Mix::q8_0));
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
  const int rows = static_cast<int>(std::min<int64_t>(batch, int64_t{context} * sequences));
  Capacity capacity{context, rows, scoring ? rows : std::min(rows, std::max(sequences, concurrent)), {}};
  for (const int window : cache_windows(spec)) {
    const int64_t reach = window == 0 ? context : std::min<int64_t>(context, int64_t{window} + rows + kPageTokens);
    const int64_t pages = int64_t{pages_for(static_cast<int>(reach))} * sequences;
    capacity.pages.push_back(static_cast<int>(std::min<int64_t>(pages, INT32_MAX)));
  }
  return capacity;
}

}  // namespace caravan
