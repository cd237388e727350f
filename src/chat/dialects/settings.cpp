#include "chat/dialects/settings.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "chat/dialects/limits.h"

namespace caravan::dialects {
namespace {

struct NumberSetting {
  std::string_view name;
  float Sampling::*member;
  double low;
  double high;
};

constexpr NumberSetting kNumberSettings[] = {{"temperature", &Sampling::temperature, 0, 1000},
                                             {"top_p", &Sampling::top_p, 0, 1},
                                             {"min_p", &Sampling::min_p, 0, 1},
                                             {"repetition_penalty", &Sampling::repeat_penalty, 0.01, 100},
                                             {"repeat_penalty", &Sampling::repeat_penalty, 0.01, 100},
                                             {"presence_penalty", &Sampling::presence_penalty, -100, 100},
                                             {"frequency_penalty", &Sampling::frequency_penalty, -100, 100}};

// Other servers' samplers, with the values at which they do nothing. Their further settings, such as mirostat_tau or
// dry_base, do nothing without these.
struct LackedSetting {
  std::string_view name;
  double idle_from;
  double idle_to;
};

constexpr double kHuge = 1e30;
constexpr LackedSetting kLackedNumbers[] = {
    {"mirostat", 0, 0},         {"mirostat_mode", 0, 0},   {"typical_p", 1, kHuge},  {"typical", 1, kHuge},
    {"tfs_z", 1, kHuge},        {"tfs", 1, kHuge},         {"top_a", 0, 0},          {"top_n_sigma", -kHuge, 0},
    {"dry_multiplier", 0, 0},   {"xtc_probability", 0, 0}, {"dynatemp_range", 0, 0}, {"adaptive_target", -kHuge, 0},
    {"smoothing_factor", 0, 0}, {"epsilon_cutoff", 0, 0},  {"eta_cutoff", 0, 0},     {"no_repeat_ngram_size", 0, 0},
    {"length_penalty", 1, 1},   {"min_tokens", -kHuge, 0}, {"min_keep", 0, 1}};
constexpr std::string_view kLackedOthers[] = {
    "samplers",    "ignore_eos",   "use_beam_search", "penalize_newline", "stop_token_ids",    "bad_words",
    "guided_json", "guided_regex", "guided_choice",   "guided_grammar",   "structured_outputs"};

void warn_of_lacked(const Field& holder, Job& job) {
  const auto ignore = [&](const Field& field) { warn(job, field.path() + " is not supported, and was ignored"); };
  for (const auto& [name, idle_from, idle_to] : kLackedNumbers) {
    const Field field = holder[name];
    if (!field) continue;
    const double value = field.number(-kHuge, kHuge);
    if (value < idle_from || value > idle_to) ignore(field);
  }
  for (const std::string_view name : kLackedOthers) {
    if (const Field field = holder[name]; !field.is_blank()) ignore(field);
  }
}

std::vector<std::pair<Token, float>> read_biases(const Field& field) {
  std::vector<std::pair<Token, float>> biases;
  // Some clients send llama.cpp's empty list.
  if (field.is_array() && field.is_blank()) return biases;
  for (const auto& [key, bias] : field.members(kMostBiases)) {
    Token id = -1;
    const char* end = key.data() + key.size();
    if (std::from_chars(key.data(), end, id).ptr != end || id < 0) bias.refuse("must have a token id as its key");
    biases.emplace_back(id, bias.number(-100, 100));
  }
  return biases;
}

void read_into(float& target, const Field& field, const EntropySetting& setting) {
  target = static_cast<float>(field.number(setting.low, setting.high));
}

void read_into(int& target, const Field& field, const EntropySetting& setting) {
  target = field.integer(setting.low, setting.high);
}

void read_into(std::string& target, const Field& field, const EntropySetting& setting) {
  target = field.string_within(setting.high);
}

// With the defaults of the sampler that is asked for. Its settings alone ask for the entropy sampler too.
Sampling read_sampler(const Field& holder) {
  constexpr size_t kMostSettings = 256;
  const Field given = holder["entropy"];
  const auto members = given.members(kMostSettings);
  const Field sampler = holder["sampler"];
  if (sampler ? sampler.one_of({"standard", "entropy"}) == "standard" : !given) {
    if (!members.empty())
      given.refuse(R"(has no effect on the "standard" sampler; leave it out, or ask for "entropy")");
    return {};
  }
  Sampling sampling = entropy_sampling();
  EntropySettings& settings = sampling.entropy.emplace();
  try {
    for (const auto& named : members) {
      const EntropySetting& setting = find_entropy_setting(named.first);
      std::visit([&](auto member) { read_into(settings.*member, named.second, setting); }, setting.member);
    }
    validate(settings);
  } catch (const BadField&) {
    throw;
  } catch (const Error& error) {
    given.refuse(fmt::format("is wrong: {}", error.what()));
  }
  return sampling;
}

// Seconds, or as Go writes durations: "90s", "1h30m", "-1m".
double read_duration(const Field& field) {
  constexpr double kYear = 365 * 86'400;
  constexpr std::pair<std::string_view, double> kUnits[] = {{"ns", 1e-9}, {"us", 1e-6}, {"µs", 1e-6}, {"ms", 1e-3},
                                                            {"s", 1},     {"", 1},      {"m", 60},    {"h", 3600}};
  constexpr std::string_view kWanted = R"(a number of seconds or a duration such as "5m")";
  constexpr std::string_view kDigits = "0123456789.";
  if (field.is_number()) return std::min(field.number(-kHuge, kHuge), kYear);
  if (!field.is_string()) field.expect(kWanted);

  std::string_view text = field.string();
  const double sign = text.starts_with('-') ? -1 : 1;
  if (sign < 0) text.remove_prefix(1);
  double seconds = 0;
  do {
    const std::string digits(text.substr(0, text.find_first_not_of(kDigits)));
    text.remove_prefix(digits.size());
    const std::string_view name = text.substr(0, text.find_first_of(kDigits));
    text.remove_prefix(name.size());
    const auto* unit = std::ranges::find(kUnits, name, [](const auto& known) { return known.first; });
    char* end = nullptr;
    const double count = std::strtod(digits.c_str(), &end);
    if (digits.empty() || *end != '\0' || unit == std::end(kUnits)) field.expect(kWanted);
    seconds += count * unit->second;
  } while (!text.empty());
  return sign * std::min(seconds, kYear);
}

}  // namespace

Job start_job(const Field& body, bool streams_unless_told) {
  return {.model = body["model"].string_or(), .streams = body["stream"].flag_or(streams_unless_told)};
}

void read_sampling(const Field& holder, Job& job) {
  Sampling& sampling = job.settings.sampling;
  sampling = read_sampler(holder);
  for (const auto& [name, member, low, high] : kNumberSettings) {
    if (const Field field = holder[name]) sampling.*member = static_cast<float>(field.number(low, high));
  }
  // Other servers write -1 for "all" and for "a random seed".
  if (const Field field = holder["top_k"]) sampling.top_k = std::max(field.integer(-1), 0);
  if (const Field field = holder["repeat_last_n"]) {
    const int window = field.integer(-1);
    sampling.penalty_window = window < 0 ? INT_MAX : window;
  }
  const Field seed = holder["seed"];
  sampling.seed = seed && seed.bits() != UINT64_MAX ? seed.bits() : random_bits();
  sampling.biases = read_biases(holder["logit_bias"]);
  warn_of_lacked(holder, job);
}

std::vector<std::string> read_stops(const Field& field) {
  std::vector<std::string> stops;
  for (const Field& stop : field.is_string() ? std::vector{field} : field.items(kMostStops)) {
    // An empty box in a form.
    if (!stop.string_within(kMostStopBytes).empty()) stops.push_back(stop.string());
  }
  return stops;
}

std::optional<int> read_max_tokens(const Field& field) {
  if (!field || (field.is_number() && field.number(-kHuge, kHuge) == -1)) return std::nullopt;
  return field.integer(1);
}

std::optional<int> read_alternatives(const Field& body) {
  const Field top = body["top_logprobs"];
  const int count = top ? top.integer(0, kMostAlternatives) : 0;
  return body["logprobs"].flag_or(count > 0) ? std::optional(count) : std::nullopt;
}

void read_effort(const Field& field, Chat& chat) {
  const std::string effort = field.string_or();
  if (effort.empty()) return;
  chat.thinks = effort != "none";
  if (*chat.thinks) chat.reasoning_effort = effort;
}

std::shared_ptr<const Json> any_object() { return to_tree(object({{"type", "object"}})); }

void read_format(const Field& format, Request& request) {
  if (!format) return;
  const std::string type = format["type"].one_of({"text", "json_object", "json_schema"});
  if (type == "text") return;
  const Field schema = format["json_schema"].otherwise(format)["schema"];
  request.schema = schema || type == "json_schema" ? schema.as_object().copy() : any_object();
}

void read_openai_settings(const Field& body, Job& job) {
  read_sampling(body, job);
  job.settings.stops = read_stops(body["stop"]);
  if (const Field n = body["n"]) job.choices = n.integer(1, kMostChoices);
  if (const Field schema = body["json_schema"]) job.settings.schema = schema.as_object().copy();
  read_format(body["response_format"], job.settings);
  job.settings.grammar = body["grammar"].string_or();
  if (job.settings.schema && !job.settings.grammar.empty()) {
    body["grammar"].refuse("cannot be used together with a JSON format; send one of them");
  }
}

void read_ollama_loading(const Field& body, Job& job) {
  if (const Field field = body["options"]["num_ctx"]; field && field.integer(-1) > 0) job.context = field.integer(2);
  if (const Field field = body["keep_alive"]) job.keep_alive = read_duration(field);
}

}  // namespace caravan::dialects
