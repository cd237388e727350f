#include "capi/options.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>

#include "base/encoding.h"
#include "base/size.h"
#include "chat/dialects/field.h"
#include "runtime/device_choice.h"

namespace caravan::capi {
namespace {

using dialects::Field;

constexpr size_t kMostOptions = 64;
constexpr size_t kMostWorkers = 1024;

std::string word(const Field& field, std::span<const std::string_view> choices) {
  std::string given = to_lower(field.string());
  if (std::ranges::count(choices, given) == 0) field.expect(fmt::format("one of {}", fmt::join(choices, ", ")));
  return given;
}

std::string name(const Field& field) {
  if (field.string().empty() || field.string().find('\0') != std::string::npos) field.expect("a name");
  return field.string();
}

uint64_t bytes(const Field& field) {
  constexpr double kMostBytes = 1e18;
  return field.is_string() ? parse_size(field.string()) : static_cast<uint64_t>(field.number(1, kMostBytes));
}

std::string workers(const Field& field) {
  std::string list = field.is_array() ? "" : field.string();
  if (field.is_array()) {
    for (const Field& address : field.items(kMostWorkers)) list += (list.empty() ? "" : ",") + address.string();
  }
  if (list != "auto" && parse_workers(list).empty()) field.expect("auto, or addresses");
  return list;
}

void read_option(const std::string& key, const Field& field, HostOptions& host) {
  LoadOptions& load = host.load;
  const std::pair<std::string_view, std::function<void()>> readers[] = {
      {"quantize", [&] { load.quantize = word(field, kQuantizeWords); }},
      {"device", [&] { DeviceWish::parse(load.device = to_lower(field.string())); }},
      {"gpu_layers", [&] { load.gpu_layers = field.integer(0); }},
      {"threads", [&] { load.threads = field.integer(1, kMostThreads); }},
      {"context", [&] { load.context = field.integer(2, kMostTokens); }},
      {"max_context", [&] { load.context = field.integer(2, kMostTokens), load.context_is_a_limit = true; }},
      {"max_memory", [&] { load.max_memory = bytes(field); }},
      {"from_disk", [&] { load.from_disk = field.flag_or(false); }},
      {"kv", [&] { load.kv = word(field, kCacheWords); }},
      {"batch", [&] { load.batch = field.integer(1, kMostBatch); }},
      {"chat_template", [&] { load.chat_template = name(field); }},
      {"workers", [&] { load.workers = workers(field); }},
      {"split", [&] { load.split = word(field, kSplitWords); }},
      {"wire", [&] { load.wire = word(field, kWireWords); }},
      {"speculate", [&] { load.speculates = word(field, kSpeculateWords) == "auto"; }},
      {"draft", [&] { load.draft = name(field); }},
      {"parallel", [&] { host.parallel = field.integer(1, kMostSequences); }},
  };
  std::vector<std::string_view> known;
  for (const auto& [option, read] : readers) {
    if (option == key) return field ? read() : void();
    known.push_back(option);
  }
  fail("there is no option \"{}\"; the options are {}", printable(key), fmt::join(known, ", "));
}

}  // namespace

HostOptions read_options(const char* json) {
  HostOptions host{.load = {.speculates = true, .writes_replies = true}, .refuses_when_full = false};
  if (json == nullptr) return host;
  const auto tree = dialects::parse_body(json, "the argument `options`");
  const Field options(*tree);
  for (const auto& [key, field] : options.members(kMostOptions)) read_option(key, field, host);
  if (options["context"] && options["max_context"]) fail("give context or max_context, not both");
  if (!host.load.draft.empty() && !host.load.speculates) fail("draft does nothing when speculate is off");
  if (host.load.workers.empty() && host.load.split != "auto") fail("split needs workers");
  if (!host.load.workers.empty() && host.load.from_disk) fail("from_disk does not work on a cluster");
  return host;
}

bool asks_to_truncate(const char* json) {
  if (json == nullptr) return false;
  const auto tree = dialects::parse_body(json, "the argument `settings`");
  const Field settings(*tree);
  for (const auto& [key, field] : settings.members(kMostOptions)) {
    if (key != "truncate") field.refuse("is not a setting of embeddings; the only one is truncate");
  }
  return settings["truncate"].flag_or(false);
}

}  // namespace caravan::capi
