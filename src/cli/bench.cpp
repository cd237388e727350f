#include <algorithm>
#include <random>
#include <set>
#include <vector>

#include "base/log.h"
#include "base/machine.h"
#include "base/size.h"
#include "base/stopwatch.h"
#include "cli/commands.h"
#include "cli/json_result.h"
#include "cli/output.h"
#include "runtime/loaded_model.h"

namespace caravan {
namespace {

// A whole batch, so that no timed run is the first to touch its working memory.
constexpr int kWarmUpTokens = 512;

// Sequences of seeded random tokens, each with a prefix of its own that stays in the cache.
class Workout {
 public:
  Workout(LoadedModel& model, int sequences) : model_(model), engine_(model.engine()), prefixes_(sequences) {}

  void set_depth(int depth) {
    engine_.clear_cache();
    for (std::vector<Token>& prefix : prefixes_) extend(prefix, depth);
  }

  double prefill_rate(int tokens) {
    cache_prefixes();
    start(tokens, 1);
    const Stopwatch clock;
    int64_t computed = 0;
    while (!engine_.idle()) {
      for (const Sampled& sampled : engine_.step()) {
        computed += std::ssize(prefixes_[0]) + tokens - sampled.reused_tokens;
      }
    }
    const double seconds = clock.seconds();
    const int64_t lost = computed - std::ssize(prefixes_) * tokens;
    if (lost > 0) log_info("The cache lost {} tokens of --depth, so this run's prefill includes them.", lost);
    return static_cast<double>(computed) / seconds;
  }

  // The clock starts once every sequence has its first token, so that it times no prefill.
  double decode_rate(int tokens) {
    start(1, tokens + 1);
    std::set<SequenceId> decoding;
    while (decoding.size() < prefixes_.size()) {
      for (const Sampled& sampled : engine_.step()) decoding.insert(sampled.sequence);
    }
    const Stopwatch clock;
    const Traffic before = model_.traffic();
    size_t written = 0;
    while (!engine_.idle()) written += engine_.step().size();
    const Traffic traffic = model_.traffic() - before;
    traffic_per_token = {traffic.sent_bytes / std::max<size_t>(written, 1),
                         traffic.received_bytes / std::max<size_t>(written, 1)};
    return static_cast<double>(written) / clock.seconds();
  }

  Traffic traffic_per_token;  // in the latest decoding

 private:
  void extend(std::vector<Token>& tokens, int count) {
    for (int i = 0; i < count; ++i) tokens.push_back(static_cast<Token>(random_() % engine_.vocabulary()));
  }

  // Costs a token each if they are still there, but a window lets go of a prefix as its sequence moves on.
  void cache_prefixes() {
    for (const std::vector<Token>& prefix : prefixes_) {
      if (!prefix.empty()) engine_.start({.prompt = prefix, .max_tokens = 1});
    }
    while (!engine_.idle()) engine_.step();
  }

  void start(int fresh_tokens, int max_tokens) {
    if (prefixes_[0].empty()) engine_.clear_cache();
    for (std::vector<Token> prompt : prefixes_) {
      extend(prompt, fresh_tokens);
      engine_.start({.prompt = std::move(prompt), .sampling = {.seed = random_()}, .max_tokens = max_tokens});
    }
  }

  const LoadedModel& model_;
  Engine& engine_;
  std::vector<std::vector<Token>> prefixes_;
  std::mt19937 random_{1};
};

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

struct Rates {
  double prefill = 0;
  double decode = 0;
  Traffic traffic_per_token;
};

Rates measure_once(Workout& workload, int prefill, int decode) {
  return {prefill > 0 ? workload.prefill_rate(prefill) : 0, decode > 0 ? workload.decode_rate(decode) : 0};
}

Rates measure(LoadedModel& model, const BenchArguments& arguments) {
  Workout workload(model, arguments.sequences);
  measure_once(workload, std::min(arguments.prefill, kWarmUpTokens), std::min(arguments.decode, 2));
  workload.set_depth(arguments.depth);
  std::vector<double> prefill;
  std::vector<double> decode;
  for (int run = 1; run <= arguments.repeat; ++run) {
    const Rates rates = measure_once(workload, arguments.prefill, arguments.decode);
    log_detail("run {}: prefill {:.2f} tokens/s, decode {:.2f} tokens/s", run, rates.prefill, rates.decode);
    prefill.push_back(rates.prefill);
    decode.push_back(rates.decode);
  }
  return {median(prefill), median(decode), workload.traffic_per_token};
}

}  // namespace

void bench_command(const CommonArguments& common, const BenchArguments& arguments) {
  const int needed = arguments.depth + std::max(arguments.prefill, arguments.decode + 1) + 1;
  const auto check_context = [&](int context) {
    if (needed <= context) return;
    fail("this run needs a context of {} tokens and has {}; lower --depth, --prefill or --decode, or raise --context",
         needed, context);
  };
  check_context(common.load.context.value_or(needed));
  LoadOptions options = common.load;
  options.sequences = arguments.sequences;
  options.expected_tokens = needed;
  LoadedModel model(common.model, options);
  check_context(model.engine().context());

  const Rates rates = measure(model, arguments);
  if (common.json) {
    JsonResult result;
    result.real("prefill_tps", rates.prefill);
    result.real("decode_tps", rates.decode);
    result.real("load_s", model.load_seconds());
    result.count("peak_rss_bytes", peak_resident_bytes());
    result.text("device", model.device());
    result.cluster(model.cluster());
    if (const std::optional<ClusterUse> cluster = model.cluster()) {
      result.real("predicted_prefill_tps", cluster->predicted_prefill_tps);
      result.real("predicted_decode_tps", cluster->predicted_decode_tps);
      result.count("sent_bytes_per_token", rates.traffic_per_token.sent_bytes);
      result.count("received_bytes_per_token", rates.traffic_per_token.received_bytes);
    }
    return result.print();
  }
  if (arguments.prefill > 0) write_output(fmt::format("prefill      {:.1f} tokens/s\n", rates.prefill));
  if (arguments.decode > 0) {
    const double bandwidth = static_cast<double>(model.weight_bytes_per_token()) * rates.decode / arguments.sequences;
    write_output(fmt::format("decode       {:.1f} tokens/s ({:.1f} GB/s)\n", rates.decode, bandwidth / 1e9));
    if (model.cluster()) {
      write_output(fmt::format("traffic      {} sent and {} received for each token\n",
                               format_size(rates.traffic_per_token.sent_bytes),
                               format_size(rates.traffic_per_token.received_bytes)));
    }
  }
  write_output(fmt::format("load         {:.2f} s\npeak memory  {}\n", model.load_seconds(),
                           format_size(peak_resident_bytes())));
}

}  // namespace caravan
