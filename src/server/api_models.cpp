#include "server/api_models.h"

#include <algorithm>
#include <cctype>
#include <mutex>

#include "base/interruption.h"
#include "base/log.h"
#include "base/stopwatch.h"
#include "chat/dialects/writer.h"
#include "chat/infill.h"
#include "cluster/digest.h"
#include "runtime/model_files.h"

namespace caravan {
namespace {

using dialects::array;
using dialects::JsonText;
using dialects::object;
using dialects::timestamp;

// Clients compare it with Ollama's versions to learn which fields they may send, so it is not our own.
constexpr std::string_view kOllamaVersion = "0.12.11";
// Continue looks for this word of Go's templates.
constexpr const char* kInsertMark = "{# .Suffix #}";
constexpr double kProgressSeconds = 0.1;
constexpr double kCenturySeconds = 100.0 * 365 * 86'400;

JsonText model_entry(const OfferedModel& model) {
  JsonText entry = object({{"id", model.name},
                           {"object", "model"},
                           {"created", model.modified},
                           {"owned_by", "caravan"},
                           {"type", "model"},
                           {"display_name", model.name},
                           {"created_at", timestamp(model.modified)},
                           {"lifecycle", "active"}});
  if (model.only_embeds) entry.set("only_embeds", true);
  return entry;
}

// Open WebUI adds a tag to a name that has none, and then looks it up.
std::string tagged(const std::string& name) { return name.find(':') == std::string::npos ? name + ":latest" : name; }

std::string digest_of(std::string_view text) { return to_hex(sha256(std::as_bytes(std::span(text)))); }

std::string parameter_size(uint64_t count) {
  const auto millions = static_cast<double>(count) / 1e6;
  return millions >= 1000 ? fmt::format("{:.1f}B", millions / 1000) : fmt::format("{:.2f}M", millions);
}

JsonText details_json(ModelDetails details) {
  for (char& letter : details.type) letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  return object({{"parent_model", ""},
                 {"format", details.is_gguf ? "gguf" : "safetensors"},
                 {"family", details.family},
                 {"families", array({details.family})},
                 {"parameter_size", parameter_size(details.parameters)},
                 {"quantization_level", details.type}});
}

// One damaged model must not hide the others.
ModelDetails details_or_none(const Offer& offer, const OfferedModel& model) {
  try {
    return offer.describe(model);
  } catch (const Error& error) {
    log_detail("{}: {}", model.name, error.what());
    return {};
  }
}

// The digest only tells one model or version from another; hashing the weights would take minutes.
JsonText ollama_entry(const OfferedModel& model, const ModelDetails& details) {
  return object({{"name", tagged(model.name)},
                 {"model", tagged(model.name)},
                 {"digest", digest_of(fmt::format("{} {} {}", model.name, model.bytes, model.modified))},
                 {"details", details_json(details)}});
}

// Only the tokenizer tells, and reading one takes tens of megabytes.
bool fills_middle(const OfferedModel& model) {
  static std::mutex one_at_a_time;
  const std::lock_guard lock(one_at_a_time);
  return can_infill(ModelFiles(model.source, true).tokenizer());
}

JsonText capabilities(const ModelDetails& details, bool inserts) {
  if (details.only_embeds) return array({"embedding"});
  JsonText result = array({"completion"});
  if (!details.chat_template.empty()) result.push("tools");
  if (template_thinks(details.chat_template)) result.push("thinking");
  if (inserts) result.push("insert");
  return result;
}

// The context is known only once the model is loaded.
std::string parameters_text(const Host& host, const OfferedModel& model) {
  const Sampling usual;
  std::string text = fmt::format("temperature {}\ntop_k {}\ntop_p {}\nmin_p {}\nrepeat_penalty {}", usual.temperature,
                                 usual.top_k, usual.top_p, usual.min_p, usual.repeat_penalty);
  for (const ModelStatus& loaded : host.status().models) {
    if (loaded.name == model.name && !loaded.is_loading) text += fmt::format("\nnum_ctx {}", loaded.context);
  }
  return text;
}

}  // namespace

JsonText list_models(const Host& host) {
  JsonText data = array();
  for (const OfferedModel& model : host.offer().models()) data.push(model_entry(model));
  // Codex looks for `models`, and takes an empty list to mean that its own descriptions hold.
  return object({{"object", "list"}, {"data", data}, {"has_more", false}, {"models", array()}});
}

JsonText describe_model(const Host& host, std::string_view name) { return model_entry(host.offer().find(name)); }

JsonText ollama_version(const Host& /*host*/) { return object({{"version", kOllamaVersion}}); }

JsonText ollama_tags(const Host& host) {
  JsonText models = array();
  for (const OfferedModel& model : host.offer().models()) {
    JsonText entry = ollama_entry(model, details_or_none(host.offer(), model));
    models.push(entry.set("size", model.bytes).set("modified_at", timestamp(model.modified)));
  }
  return object({{"models", models}});
}

JsonText ollama_ps(const Host& host) {
  const std::vector<OfferedModel> offered = host.offer().models();
  JsonText models = array();
  for (const ModelStatus& loaded : host.status().models) {
    if (loaded.is_loading) continue;
    // Its files may have been removed since.
    const auto found = std::ranges::find(offered, loaded.name, &OfferedModel::name);
    ModelDetails details = found != offered.end() ? details_or_none(host.offer(), *found) : ModelDetails();
    details.type = loaded.type;
    const double left = std::min(loaded.seconds_until_unloaded.value_or(kCenturySeconds), kCenturySeconds);
    JsonText entry = ollama_entry(found != offered.end() ? *found : OfferedModel{.name = loaded.name}, details);
    // Clients show size_vram / size as the GPU's share of the model.
    const GpuUse& gpu = loaded.gpu;
    const uint64_t size = gpu.is_whole ? gpu.bytes : loaded.planned_bytes + (gpu.shares_memory ? 0 : gpu.bytes);
    entry.set("size", size).set("size_vram", gpu.bytes).set("context_length", loaded.context);
    models.push(entry.set("expires_at", timestamp(dialects::seconds_since_1970() + static_cast<int64_t>(left))));
  }
  return object({{"models", models}});
}

JsonText ollama_show(const Host& host, std::string_view name) {
  const OfferedModel model = host.offer().find(name);
  const ModelDetails details = host.offer().describe(model);
  const bool inserts = !details.only_embeds && fills_middle(model);
  JsonText info = object({{"general.architecture", details.family}, {"general.parameter_count", details.parameters}});
  info.set(details.family + ".context_length", details.trained_context);
  info.set(details.family + ".embedding_length", details.width);
  info.set(details.family + ".block_count", details.layers);
  return object({{"license", details.licence},
                 {"modelfile", fmt::format("FROM {}\n", tagged(model.name))},
                 {"parameters", parameters_text(host, model)},
                 {"template", details.chat_template + (inserts ? kInsertMark : "")},
                 {"details", details_json(details)},
                 {"model_info", info},
                 {"capabilities", capabilities(details, inserts)},
                 {"modified_at", timestamp(model.modified)}});
}

void ollama_pull(const Host& host, const std::string& name, bool streams, HttpResponse& response) {
  const auto send_line = [&](const JsonText& line) {
    if (!response.is_streaming()) {
      response.begin_stream(kJsonLinesType);
      response.write(object({{"status", "pulling manifest"}}).text() + '\n');
    }
    response.write(line.text() + '\n');
  };
  // Clients draw a bar for each digest, and all the files are one download here.
  const std::string digest = digest_of(name);
  uint64_t total = 0;
  const auto send_progress = [&](uint64_t done) {
    send_line(object({{"status", "pulling " + digest.substr(0, 12)},
                      {"digest", "sha256:" + digest},
                      {"total", total},
                      {"completed", done}}));
  };
  Stopwatch since_sent;
  const Interruptible while_wanted([&] { response.check_client(); });
  host.offer().pull(name, [&](uint64_t done_bytes, uint64_t total_bytes) {
    total = total_bytes;
    if (!streams || (response.is_streaming() && since_sent.seconds() < kProgressSeconds)) return;
    send_progress(done_bytes);
    since_sent = {};
  });

  const JsonText success = object({{"status", "success"}});
  if (!streams) return response.send(200, kJsonType, success.text());
  if (total > 0) send_progress(total);
  send_line(success);
}

}  // namespace caravan
