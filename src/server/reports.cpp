#include "server/reports.h"

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/machine.h"
#include "hub/aliases.h"

namespace caravan {
namespace {

struct Counter {
  const char* name;
  uint64_t Totals::*member;
  std::string_view meaning;
};

constexpr Counter kCounters[] = {
    {"prompt_tokens", &Totals::prompt_tokens, "Prompt tokens of the sequences that gave a result."},
    {"reused_tokens", &Totals::reused_tokens, "Prompt tokens that came from the prefix cache."},
    {"generated_tokens", &Totals::generated_tokens, "Tokens sampled."},
    {"finished_sequences", &Totals::finished_sequences, "Sequences that ran to their end."},
    {"cancelled_sequences", &Totals::cancelled_sequences, "Sequences whose client left."},
    {"failed_sequences", &Totals::failed_sequences, "Sequences that ended in an error."},
    {"preemptions", &Totals::preemptions, "Times that a sequence gave up its pages to an older one."},
    {"refused_requests", &Totals::refused_requests, "Requests that met a full queue."},
    {"loads", &Totals::loads, "Models loaded."},
    {"unloads", &Totals::unloads, "Models unloaded."},
};

// 0.7F as 0.7, not as 0.699999988079071.
double as_written(float value) { return parse_json(fmt::format("{}", value), "a default").get<double>(); }

Json describe(const DeviceUse& use) {
  Json result;
  result["name"] = use.name;
  result["address"] = use.address;
  result["device"] = use.device;
  result["share"] = use.share;
  result["planned_bytes"] = use.planned_bytes;
  result["budget_bytes"] = use.budget_bytes;
  result["bytes_per_second"] = use.bytes_per_second;
  result["latency_seconds"] = use.latency_seconds;
  return result;
}

Json describe(const Totals& totals) {
  Json result;
  for (const Counter& counter : kCounters) result[counter.name] = totals.*counter.member;
  result["first_token_seconds"] = totals.first_token_seconds;
  result["first_tokens"] = totals.first_tokens;
  return result;
}

Json describe(const ModelStatus& model) {
  Json result;
  result["name"] = model.name;
  result["is_loading"] = model.is_loading;
  result["type"] = model.type;
  result["context"] = model.context;
  result["planned_bytes"] = model.planned_bytes;
  result["gpu_layers"] = model.gpu.layers;
  result["gpu_bytes"] = model.gpu.bytes;
  result["device_reason"] = model.device_reason;
  result["seconds_until_unloaded"] = model.seconds_until_unloaded ? Json(*model.seconds_until_unloaded) : Json();
  result["running"] = model.running;
  result["pages"]["capacity"] = model.pages.capacity;
  result["pages"]["held"] = model.pages.held;
  result["pages"]["cached"] = model.pages.cached;
  result["decode_tps"] = model.decode_tps;
  result["prefill_tps"] = model.prefill_tps;
  result["compute_seconds"] = model.compute_seconds;
  result["transfer_seconds"] = model.transfer_seconds;
  result["split"] = model.split;
  Json& devices = result["devices"] = Json::array();
  for (const DeviceUse& device : model.devices) devices.push_back(describe(device));
  return result;
}

Json describe(const Sampling& sampling) {
  Json result;
  result["temperature"] = as_written(sampling.temperature);
  result["top_k"] = sampling.top_k;
  result["top_p"] = as_written(sampling.top_p);
  result["min_p"] = as_written(sampling.min_p);
  result["repeat_penalty"] = as_written(sampling.repeat_penalty);
  return result;
}

Json describe(const Alias& alias) {
  Json result;
  result["name"] = alias.name();
  result["bytes"] = alias.bytes();
  return result;
}

class Exposition {
 public:
  void family(std::string_view name, std::string_view type, std::string_view meaning) {
    name_ = fmt::format("caravan_{}", name);
    text += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name_, meaning, type);
  }
  // Of the latest family. `suffix` has any labels.
  void sample(std::string_view suffix, double value) { text += fmt::format("{}{} {}\n", name_, suffix, value); }
  void gauge(std::string_view name, std::string_view meaning, double value) {
    family(name, "gauge", meaning);
    sample("", value);
  }

  std::string text;

 private:
  std::string name_;
};

// JSON escapes quotes, backslashes and line feeds as Prometheus does, and mends invalid UTF-8. Its other escapes, all
// of control codes, are not understood.
std::string model_label(std::string name) {
  std::erase_if(name, [](unsigned char byte) { return byte < ' '; });
  return "model=" + dump_json(name);
}

}  // namespace

std::string status_report(const Host& host) {
  const HostStatus status = host.status();
  const std::optional<OfferedModel>& first = host.offer().first();
  Json result;
  result["version"] = CARAVAN_VERSION;
  result["resident_bytes"] = resident_bytes();
  result["default_model"] = first ? Json(first->name) : Json();
  result["machine"] = describe(status.machine);
  result["running"] = status.running;
  result["waiting"] = status.waiting;
  result["totals"] = describe(status.totals);
  result["models"] = Json::array();
  for (const ModelStatus& model : status.models) result["models"].push_back(describe(model));
  result["sampling"] = describe(Sampling());
  for (const Alias& alias : aliases()) {
    if (!alias.only_embeds) result["downloadable"].push_back(describe(alias));
  }
  return dump_json(result);
}

std::string metrics_report(const HostStatus& status, const HttpServer& server) {
  Exposition out;
  for (const Counter& counter : kCounters) {
    out.family(fmt::format("{}_total", counter.name), "counter", counter.meaning);
    out.sample("", status.totals.*counter.member);
  }
  out.family("first_token_seconds", "summary", "Time to a sequence's first token, with its time in the queue.");
  out.sample("_sum", status.totals.first_token_seconds);
  out.sample("_count", status.totals.first_tokens);
  out.gauge("running_sequences", "Sequences that are running.", status.running);
  out.gauge("waiting_requests", "Requests that have no sequence running.", status.waiting);

  out.family("kv_pages", "gauge", "A model's KV pages: held by running sequences, cached, or free.");
  for (const ModelStatus& model : status.models) {
    const PageCounts& pages = model.pages;
    const std::pair<std::string_view, int> states[] = {
        {"held", pages.held}, {"cached", pages.cached}, {"free", pages.capacity - pages.held - pages.cached}};
    for (const auto& [state, count] : states) {
      out.sample(fmt::format("{{{},state=\"{}\"}}", model_label(model.name), state), count);
    }
  }
  out.gauge("memory_budget_bytes", "This machine's memory budget.", status.machine.budget_bytes);
  out.gauge("memory_planned_bytes", "What the loaded models plan on, on this machine.", status.machine.planned_bytes);
  out.gauge("memory_resident_bytes", "The server's resident memory.", resident_bytes());

  out.family("http_requests_total", "counter", "Requests by status; 499 means that the client left.");
  for (const auto& [code, count] : server.requests_by_status()) out.sample(fmt::format("{{code=\"{}\"}}", code), count);
  out.gauge("http_connections", "Open connections.", server.connections());
  out.gauge("http_request_memory_bytes", "The estimate of what requests hold.", server.request_memory());
  return std::move(out.text);
}

}  // namespace caravan
