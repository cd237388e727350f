// The command line's grammar and exit statuses. This is the only file that includes CLI11, which is slow to compile.

#include <CLI/CLI.hpp>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <new>
#include <random>

#include "base/encoding.h"
#include "base/log.h"
#include "base/size.h"
#include "base/terminal.h"
#include "cli/commands.h"
#include "cli/completion.h"
#include "cli/output.h"
#include "cluster/mpi_job.h"
#include "runtime/device_choice.h"

namespace caravan {
namespace {

constexpr int kFailureStatus = 1;
constexpr int kUsageStatus = 2;
constexpr std::string_view kSamplerWords[] = {"standard", "entropy"};
constexpr std::string_view kStoredTypeWords[] = {"q8_0", "q6_k", "q5_k_m", "q4_k_m", "q4_0", "f16", "bf16"};

// Stores an option's value, or throws an Error that says what was expected.
using Reader = std::function<void(const std::string&)>;

template <class Target>
Reader text(Target& target) {
  return [&target](const std::string& value) { target = value; };
}

template <class Target>
Reader name(Target& target) {
  return [&target](const std::string& value) {
    if (value.empty()) fail("the name is empty");
    target = value;
  };
}

template <class Target, class Integer>
Reader integer(Target& target, Integer low, Integer high) {
  return [&target, low, high](const std::string& value) {
    Integer number = 0;
    const char* end = value.data() + value.size();
    const auto [stop, error] = std::from_chars(value.data(), end, number);
    if (error != std::errc() || stop != end || number < low || number > high) {
      fail("expected a whole number from {} to {}, not '{}'", low, high, printable(value));
    }
    target = number;
  };
}

Reader real(float& target) {
  return [&target](const std::string& value) {
    char* stop = nullptr;
    target = std::strtof(value.c_str(), &stop);
    if (value.empty() || *stop != '\0') fail("expected a number such as 0.5, not '{}'", printable(value));
  };
}

struct Choice {
  std::string& target;
  std::vector<std::string> choices;

  void operator()(const std::string& value) const {
    target = to_lower(value);
    if (std::find(choices.begin(), choices.end(), target) != choices.end()) return;
    std::string list;
    for (const std::string& option : choices) list += (list.empty() ? "" : ", ") + option;
    fail("expected one of {}, not '{}'", list, printable(value));
  }
};

Reader choice(std::string& target, std::span<const std::string_view> words) {
  return Choice{target, {words.begin(), words.end()}};
}

// What the shells offer as an option's value.
std::map<const CLI::Option*, std::vector<std::string>> offered_values;

// A real kind of device that cannot be used is not wrong usage: loading says what is missing.
Reader device(std::string& target) {
  return [&target](const std::string& value) {
    target = to_lower(value);
    DeviceWish::parse(target);
  };
}

// Of repeated options the last counts, so that a shell alias can be overridden.
CLI::Option* add(CLI::App& command, const std::string& option, const std::string& kind, const Reader& read,
                 const std::string& help) {
  const auto read_all = [&command, option, read](const CLI::results_t&) {
    try {
      // The values as typed: newer CLI11 appends a marker of its own to "{}" in those that it passes.
      for (const std::string& value : command.get_option(option)->results()) read(value);
    } catch (const Error& error) {
      throw UsageError(fmt::format("{}: {}", option, error.what()));
    }
    return true;
  };
  CLI::Option* added = command.add_option(option, CLI::callback_t(read_all), help)->type_name(kind)->take_last();
  if (const Choice* reader = read.target<Choice>()) offered_values[added] = reader->choices;
  return added;
}

CLI::Option* add_flag(CLI::App& command, const std::string& flag, bool& target, const std::string& help) {
  return command.add_flag_callback(
      flag, [&target] { target = true; }, help);
}

void add_output_flags(CLI::App& command, CommonArguments& common) {
  add_flag(command, "--json", common.json, "Print the result as one JSON document");
  CLI::Option* verbose = command.add_flag_callback(
      "--verbose", [] { set_verbosity(Verbosity::verbose); }, "Say more on standard error");
  command
      .add_flag_callback(
          "--quiet", [] { set_verbosity(Verbosity::quiet); }, "Say nothing on standard error but errors")
      ->excludes(verbose);
}

CLI::App& add_plain_command(CLI::App& app, const std::string& command_name, const std::string& help,
                            CommonArguments& common) {
  CLI::App& command = *app.add_subcommand(command_name, help);
  add_output_flags(command, common);
  return command;
}

CLI::App& add_command(CLI::App& app, const std::string& command_name, const std::string& help,
                      CommonArguments& common) {
  CLI::App& command = add_plain_command(app, command_name, help, common);
  add(command, "MODEL", "", name(common.model), "A file, a folder, a hub name (org/repo) or an alias (llama3.2:1b)")
      ->required();
  return command;
}

// For a command that runs until it is stopped.
void mark_as_without_result(CLI::App& command) {
  command.get_option("--json")->description("Accepted, as by every command; this one has no result to print");
}

void add_threads(CLI::App& command, LoadOptions& load) {
  add(command, "--threads", "N", integer(load.threads, 1, kMostThreads), "Default: the usable physical cores");
}

void add_device(CLI::App& command, LoadOptions& load) {
  CLI::Option* option =
      add(command, "--device", "DEVICE", device(load.device), "auto (default), cpu, vulkan or vulkan:N");
  offered_values[option] = {"auto", "cpu", "vulkan"};
}

void add_max_memory(CLI::App& command, LoadOptions& load) {
  const Reader memory = [&load](const std::string& value) { load.max_memory = parse_size(value); };
  add(command, "--max-memory", "SIZE", memory, "Such as 6G or 512MiB; default: the free memory, less headroom");
}

void add_workers(CLI::App& command, LoadOptions& load) {
  const Reader workers = [&load](const std::string& value) {
    if (value != "auto" && parse_workers(value).empty()) fail("expected auto, or addresses with commas between");
    load.workers = value;
  };
  add(command, "--workers", "LIST", workers, "auto to find them, or HOST:PORT,...");
}

CLI::Option* add_chat_template(CLI::App& command, LoadOptions& load) {
  return add(command, "--chat-template", "FILE", name(load.chat_template), "A Jinja template to replace the model's");
}

void add_load_options(CLI::App& command, LoadOptions& load) {
  command.option_defaults()->group("Loading");
  add(command, "--quantize", "TYPE", choice(load.quantize, kQuantizeWords),
      "For 16- and 32-bit weights: auto (default), none, q8_0, q6_k, q5_k_m, q4_k_m or q4_0");
  add_device(command, load);
  add(command, "--gpu-layers", "N", integer(load.gpu_layers, 0, INT32_MAX),
      "Most layers on the GPU; default: as many as fit");
  add_threads(command, load);
  add(command, "--context", "N", integer(load.context, 2, kMostTokens), "Most tokens in a sequence");
  add_max_memory(command, load);
  add_flag(command, "--from-disk", load.from_disk, "Read what does not fit from the GGUF file at every step; slow");
  add(command, "--kv", "TYPE", choice(load.kv, kCacheWords), "KV cache type: f16 (default) or q8_0");
  add(command, "--batch", "N", integer(load.batch, 1, kMostBatch), "Most tokens in one step");
  add_chat_template(command, load);
  command.option_defaults()->group("Cluster");
  add_workers(command, load);
  add(command, "--split", "KIND", choice(load.split, kSplitWords), "auto (default), tensor or pipeline");
  add(command, "--wire", "TYPE", choice(load.wire, kWireWords), "How partial sums travel: q8_0 (default) or f32");
}

void add_speculation_options(CLI::App& command, LoadOptions& load) {
  command.option_defaults()->group("Speculation");
  const Reader speculate = [&load](const std::string& value) {
    std::string word;
    choice(word, kSpeculateWords)(value);
    load.speculates = word == "auto";
  };
  CLI::Option* mode =
      add(command, "--speculate", "MODE", speculate, "auto (default) drafts tokens where that is faster; or off");
  offered_values[mode].assign(std::begin(kSpeculateWords), std::end(kSpeculateWords));
  add(command, "--draft", "MODEL", name(load.draft), "A small model with the same tokens, to draft with");
  command.preparse_callback([&load](size_t) { load.speculates = load.writes_replies = true; });
}

Reader reader_of(float& target, const EntropySetting& /*setting*/) { return real(target); }
Reader reader_of(int& target, const EntropySetting& setting) { return integer(target, setting.low, setting.high); }
Reader reader_of(std::string& target, const EntropySetting& /*setting*/) { return text(target); }

void read_entropy_setting(const std::string& assignment, EntropySettings& settings) {
  const size_t equals = assignment.find('=');
  if (equals == std::string::npos) fail("expected NAME=VALUE, such as branches=3, not '{}'", printable(assignment));
  const EntropySetting& setting = find_entropy_setting(assignment.substr(0, equals));
  try {
    std::visit([&](auto member) { reader_of(settings.*member, setting)(assignment.substr(equals + 1)); },
               setting.member);
  } catch (const Error& error) {
    fail("{}: {}", setting.name, error.what());
  }
}

// The sampler decides the defaults of other options, so it is settled once all are read.
void add_sampler_options(CLI::App& command, Sampling& sampling) {
  const auto sampler = std::make_shared<std::string>();
  add(command, "--sampler", "KIND", choice(*sampler, kSamplerWords),
      "standard (default), or entropy: by how unsure the model is, with other defaults below");
  const Reader setting = [&sampling](const std::string& value) {
    read_entropy_setting(value, sampling.entropy ? *sampling.entropy : sampling.entropy.emplace());
  };
  add(command, "--entropy", "NAME=VALUE", setting,
      "A setting of the entropy sampler, such as branches=3; may be repeated");
  command.callback([&command, &sampling, sampler] {
    if (*sampler == "standard" && sampling.entropy) throw UsageError("--entropy has no effect on --sampler standard");
    if (*sampler != "entropy" && !sampling.entropy) return;
    const Sampling base = entropy_sampling();
    if (!sampling.entropy) sampling.entropy = base.entropy;
    if (command.count("--temperature") == 0) sampling.temperature = base.temperature;
    if (command.count("--top-k") == 0) sampling.top_k = base.top_k;
    if (command.count("--top-p") == 0) sampling.top_p = base.top_p;
    if (command.count("--min-p") == 0) sampling.min_p = base.min_p;
  });
}

void add_sampling_options(CLI::App& command, Sampling& sampling) {
  command.option_defaults()->group("Sampling");
  add_sampler_options(command, sampling);
  const auto add_real = [&](const std::string& option, float& target, std::string_view help) {
    add(command, option, "X", real(target), fmt::format("{}; default {}", help, target));
  };
  add_real("--temperature", sampling.temperature, "0 takes the most probable token");
  add(command, "--top-k", "N", integer(sampling.top_k, 0, kMostTokens),
      fmt::format("Keep the N most probable tokens, or all with 0; default {}", sampling.top_k));
  add_real("--top-p", sampling.top_p, "Keep the fewest tokens that hold this share of the probability");
  add_real("--min-p", sampling.min_p, "Keep tokens at least this probable, relative to the best");
  add_real("--repeat-penalty", sampling.repeat_penalty, "Divides the scores of recent tokens");
  add_real("--presence-penalty", sampling.presence_penalty, "Subtracted from the scores of recent tokens");
  add_real("--frequency-penalty", sampling.frequency_penalty, "The same, once for each use");
  sampling.seed = std::random_device()();
  add(command, "--seed", "N", integer(sampling.seed, uint64_t{0}, std::numeric_limits<uint64_t>::max()),
      "Default: a new one for each run");
}

CLI::App& add_run(CLI::App& app, CommonArguments& common, RunArguments& run) {
  CLI::App& command = add_command(app, "run", "Answer a prompt or piped input; with neither, chat", common);
  add(command, "PROMPT", "", text(run.prompt), "What to answer; piped input is added after it");
  CLI::Option* raw = add_flag(command, "--raw", run.raw, "Skip the chat template, and parse special tokens");
  add(command, "--system", "TEXT", text(run.system), "The system prompt")->excludes(raw);
  add(command, "--max-tokens", "N", integer(run.request.max_tokens, 1, std::numeric_limits<int>::max()),
      "Most tokens in an answer");
  const Reader stop = [&run](const std::string& value) { run.request.stops.push_back(value); };
  add(command, "--stop", "TEXT", stop, "End the answer before this text; may be repeated");
  add(command, "--schema", "FILE", name(run.schema), "Answer with JSON that fits this schema");
  add(command, "--samples", "N", integer(run.samples, 1, kMostSequences), "Write N answers together, with N seeds");
  add_flag(command, "--stats", run.stats, "Print a line of timings for each token");
  add_flag(command, "--uncertainty", run.uncertainty,
           "Colour each token by its entropy; with --json, list the figures");
  add_sampling_options(command, run.request.sampling);
  add_speculation_options(command, common.load);
  add_load_options(command, common.load);
  raw->excludes("--chat-template");
  return command;
}

CLI::App& add_serve(CLI::App& app, CommonArguments& common, ServeArguments& serve) {
  CLI::App& command = add_command(app, "serve", "Serve the OpenAI, Anthropic and Ollama APIs, and a web page", common);
  mark_as_without_result(command);
  command.get_option("MODEL")->required(false);
  ServerOptions& server = serve.server;
  const auto appended = [](std::vector<std::string>& list) {
    return [&list](const std::string& value) { name(list.emplace_back())(value); };
  };
  add(command, "--host", "HOST", name(server.host), fmt::format("The address to listen on; default {}", server.host));
  add(command, "--port", "N", integer(server.port, 0, 65535),
      fmt::format("Default {}; 0 picks a free one", server.port));
  CLI::Option* key =
      add(command, "--api-key", "KEY", name(server.api_key), "That clients must send; default: CARAVAN_API_KEY");
  add_flag(command, "--no-api-key", server.allows_no_key, "Let anyone who reaches --host use the server")
      ->excludes(key);
  add(command, "--allow-origin", "ORIGIN", appended(server.allowed_origins),
      "Let pages from there call; may be repeated");
  add(command, "--allow-host", "NAME", appended(server.allowed_hosts), "Answer to this host name too; may be repeated");
  add(command, "--parallel", "N", integer(serve.host.parallel, 1, kMostSequences),
      fmt::format("Most sequences that run together; default {}", serve.host.parallel));
  add(command, "--idle", "SECONDS", integer(serve.host.idle_seconds, 0, std::numeric_limits<int>::max()),
      fmt::format("Before an unused model other than MODEL is unloaded; default {}", serve.host.idle_seconds));
  add_speculation_options(command, common.load);
  add_load_options(command, common.load);
  return command;
}

CLI::App& add_tokenize(CLI::App& app, CommonArguments& common, TokenizeArguments& tokenize) {
  CLI::App& command = add_command(app, "tokenize", "Turn standard input into token ids", common);
  CLI::Option* chat =
      add_flag(command, "--chat", tokenize.chat, "Read a JSON object (messages, tools) and render the prompt");
  add_chat_template(command, common.load)->needs(chat);
  return command;
}

CLI::App& add_eval(CLI::App& app, CommonArguments& common, EvalArguments& eval) {
  CLI::App& command = add_command(app, "eval", "Measure perplexity, or the distance from another model", common);
  CLI::Option* text_file = add(command, "--text", "FILE", name(eval.text), "The text to score");
  add(command, "--ids", "FILE", name(eval.ids), "Or one sequence of ids, separated by white space")
      ->excludes(text_file);
  add(command, "--against", "MODEL2", name(eval.against), "The reference for KL divergence and top-1 agreement");
  add(command, "--logits", "FILE", name(eval.logits), "Write every position's logits as float32 rows");
  add_load_options(command, common.load);
  return command;
}

CLI::App& add_bench(CLI::App& app, CommonArguments& common, BenchArguments& bench) {
  CLI::App& command = add_command(app, "bench", "Measure prefill and decode speed", common);
  const auto add_count = [&](const std::string& option, int& target, int low, int high, std::string_view help) {
    add(command, option, "N", integer(target, low, high), fmt::format("{}; default {}", help, target));
  };
  add_count("--prefill", bench.prefill, 0, kMostTokens, "Tokens to read, or 0");
  add_count("--decode", bench.decode, 0, kMostTokens, "Tokens to write, or 0");
  add_count("--depth", bench.depth, 0, kMostTokens, "Tokens already in the cache");
  add_count("--sequences", bench.sequences, 1, kMostSequences, "Sequences that run together");
  add_count("--repeat", bench.repeat, 1, 10000, "Runs to take the median of");
  add_load_options(command, common.load);
  return command;
}

CLI::App& add_doctor(CLI::App& app, CommonArguments& common) {
  CLI::App& command = add_command(app, "doctor", "Say what this machine offers, and how a model would run", common);
  command.get_option("MODEL")->required(false);
  // The plan is that of `run`.
  command.preparse_callback([&common](size_t) { common.load.writes_replies = true; });
  add_load_options(command, common.load);
  return command;
}

CLI::App& add_quantize(CLI::App& app, CommonArguments& common, QuantizeArguments& quantize) {
  CLI::App& command = add_command(app, "quantize", "Write a model as a GGUF file", common);
  add(command, "OUT", "", name(quantize.output), "The GGUF file to write")->required();
  add(command, "--type", "TYPE", choice(quantize.type, kStoredTypeWords),
      "q8_0, q6_k, q5_k_m, q4_k_m, q4_0, f16 or bf16")
      ->required();
  add_threads(command, common.load);
  return command;
}

CLI::App& add_remove(CLI::App& app, CommonArguments& common, RemoveArguments& remove) {
  CLI::App& command = add_command(app, "rm", "Delete a downloaded model and its quantized copies", common);
  add_flag(command, "--yes", remove.yes, "Do not ask before deleting what another tool downloaded");
  add_flag(command, "--copies", remove.copies_only, "Delete only the quantized copies");
  return command;
}

CLI::App& add_worker(CLI::App& app, CommonArguments& common, WorkerOptions& worker) {
  CLI::App& command = add_plain_command(app, "worker", "Lend this device to the cluster", common);
  mark_as_without_result(command);
  add(command, "--host", "HOST", name(worker.host), "The address to listen on; default: every interface");
  add(command, "--port", "N", integer(worker.port, 0, 65535),
      fmt::format("Default {}; 0 picks a free one", worker.port));
  add_device(command, common.load);
  add_threads(command, common.load);
  add_max_memory(command, common.load);
  const Reader disk = [&worker](const std::string& value) { worker.max_disk = value == "0" ? 0 : parse_size(value); };
  add(command, "--max-disk", "SIZE", disk, "For stored weights; default 32G, and 0 stores none");
  command.add_flag_callback(
      "--no-discovery", [&worker] { worker.is_discoverable = false; }, "Answer no beacons");
  return command;
}

CLI::App& add_cluster(CLI::App& app, CommonArguments& common, ClusterArguments& cluster) {
  CLI::App& command =
      *app.add_subcommand("cluster", "Make or store the cluster key; list the devices")->require_subcommand(0, 1);
  CLI::App& init = add_plain_command(command, "init", "Make a cluster key, or print the one that is here", common);
  add_flag(init, "--force", cluster.force, "Replace the key that is here");
  CLI::App& join = add_plain_command(command, "join", "Store the key that `cluster init` printed", common);
  add(join, "KEY", "", name(cluster.key), "The cluster key")->required();
  add_flag(join, "--force", cluster.force, "Replace another cluster's key");
  CLI::App& status = add_plain_command(command, "status", "Find and measure the devices", common);
  add_workers(status, common.load);
  add_device(status, common.load);
  return command;
}

// Under mpirun every rank gets the same command line. The first carries it out, and the others are its workers.
void with_any_mpi_job(LoadOptions& load, const std::function<void()>& carry_out) {
  const bool is_launched = MpiJob::is_launched();
  if (!is_launched && load.workers.empty() && load.split != "auto") throw UsageError("--split needs --workers");
  if ((is_launched || !load.workers.empty()) && load.from_disk)
    throw UsageError("--from-disk does not work on a cluster");
  if (!is_launched) return carry_out();
  if (!load.workers.empty()) throw UsageError("under MPI the other ranks are the workers; leave out --workers");
  MpiJob job;
  load.mpi = &job;
  job.rank() == kRoot ? carry_out() : run_mpi_worker(load);
}

CommandOutline outline_of(const CLI::App& command) {
  CommandOutline outline{.name = command.get_name(), .help = command.get_description()};
  for (const CLI::Option* option : command.get_options()) {
    ArgumentOutline argument{option->get_name(), "", option->get_description(), offered_values[option]};
    if (option->get_positional()) {
      argument.kind = argument.name;
      outline.positionals.push_back(std::move(argument));
    } else {
      if (option->get_items_expected_max() > 0) argument.kind = option->get_type_name();
      outline.options.push_back(std::move(argument));
    }
  }
  for (const CLI::App* inner : command.get_subcommands({})) outline.commands.push_back(outline_of(*inner));
  return outline;
}

void dispatch(int argc, char** argv) {
  CommonArguments common;
  RunArguments run;
  ServeArguments serve;
  TokenizeArguments tokenize;
  EvalArguments eval;
  BenchArguments bench;
  QuantizeArguments quantize;
  RemoveArguments remove;
  ClusterArguments cluster;
  WorkerOptions worker;

  CLI::App app("Caravan runs open language models on the computers you already own.", "caravan");
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  app.group("Commands")->require_subcommand(0, 1);
  app.set_version_flag("--version", "caravan " CARAVAN_VERSION "\nback ends: cpu, vulkan",
                       "Print the version and back ends");
  add_output_flags(app, common);
  const auto loading = [&](const std::function<void()>& carry_out) {
    return [&, carry_out] {
      if (!common.load.draft.empty() && !common.load.speculates)
        throw UsageError("--draft does nothing with --speculate off");
      with_any_mpi_job(common.load, carry_out);
    };
  };
  const auto cluster_command = [&] {
    const CLI::App& parser = *app.get_subcommand("cluster");
    if (parser.got_subcommand("init")) return cluster_init_command(common, cluster);
    if (parser.got_subcommand("join")) return cluster_join_command(common, cluster);
    if (parser.got_subcommand("status")) return cluster_status_command(common);
    throw UsageError("name what to do: cluster init, cluster join KEY or cluster status");
  };
  const std::pair<const CLI::App&, std::function<void()>> commands[] = {
      {add_run(app, common, run), loading([&] { run_command(common, run); })},
      {add_serve(app, common, serve), loading([&] { serve_command(common, serve); })},
      {add_command(app, "pull", "Download a model", common), [&] { pull_command(common); }},
      {add_plain_command(app, "list", "List the models on this machine", common), [&] { list_command(common); }},
      {add_command(app, "show", "Describe a model", common), [&] { show_command(common); }},
      {add_remove(app, common, remove), [&] { remove_command(common, remove); }},
      {add_doctor(app, common), loading([&] { doctor_command(common); })},
      {add_cluster(app, common, cluster), cluster_command},
      {add_worker(app, common, worker), [&] { run_worker(worker, common.load); }},
      {add_quantize(app, common, quantize), [&] { quantize_command(common, quantize); }},
      {add_tokenize(app, common, tokenize), [&] { tokenize_command(common, tokenize); }},
      {add_eval(app, common, eval), loading([&] { eval_command(common, eval); })},
      {add_bench(app, common, bench), loading([&] { bench_command(common, bench); })},
  };

  if (argc > 1 && argv[1] == kCompletionRequest) {
    return write_output(completions(outline_of(app), std::vector<std::string>(argv + 2, argv + argc)));
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    return write_output(app.help());
  } catch (const CLI::CallForVersion& version) {
    return write_output(fmt::format("{}\n", version.what()));
  } catch (const CLI::ParseError& error) {
    throw UsageError(error.what());
  }

  std::string names;
  for (const auto& [parser, carry_out] : commands) {
    if (parser.parsed()) return carry_out();
    names += (names.empty() ? "" : ", ") + parser.get_name();
  }
  throw UsageError(fmt::format("name a command: {}\nTo chat, for example: caravan run llama3.2:1b", names));
}

}  // namespace
}  // namespace caravan

int main(int argc, char** argv) {
  using namespace caravan;
  handle_signals();
  try {
    dispatch(argc, argv);
    return 0;
  } catch (const OutputClosed&) {
    return 0;
  } catch (const UsageError& error) {
    report_error(fmt::format("{}\nAdd --help to see the options.", error.what()));
    return kUsageStatus;
  } catch (const std::bad_alloc&) {
    report_error("out of memory; close other programs, or lower --context or --max-memory");
  } catch (const std::exception& error) {
    report_error(error.what());
  }
  return kFailureStatus;
}
