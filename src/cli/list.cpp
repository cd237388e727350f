#include <algorithm>

#include "base/encoding.h"
#include "base/log.h"
#include "base/size.h"
#include "cli/commands.h"
#include "cli/json_result.h"
#include "cli/output.h"
#include "hub/aliases.h"
#include "runtime/catalog.h"

namespace caravan {
namespace {

void print_json(const std::vector<CatalogEntry>& entries) {
  JsonResult result;
  result.start_list("models");
  for (const CatalogEntry& entry : entries) {
    JsonResult item;
    item.text("name", entry.name);
    item.text("store", entry.store);
    item.text("state", entry.state);
    if (!entry.type.empty()) item.text("type", entry.type);
    if (entry.only_embeds) item.flag("only_embeds", true);
    item.count("bytes", entry.bytes);
    item.text("path", entry.path.string());
    result.append("models", item);
  }
  result.start_list("aliases");
  for (const Alias& alias : aliases()) {
    JsonResult item;
    item.text("name", alias.name());
    item.text("repository", alias.repo);
    item.count("bytes", alias.bytes());
    result.append("aliases", item);
  }
  result.print();
}

void print_table(const std::vector<CatalogEntry>& entries) {
  size_t width = 0;
  for (const CatalogEntry& entry : entries) width = std::max(width, entry.name.size());
  std::string table = fmt::format("{:<{}}  {:>9}  {}\n", "NAME", width, "SIZE", "STORE");
  for (const CatalogEntry& entry : entries) {
    table += fmt::format("{:<{}}  {:>9}  {}{}{}{}\n", entry.name, width, format_size(entry.bytes),
                         entry.type.empty() ? "" : entry.type + " ", entry.store,
                         entry.state == "ready" ? "" : fmt::format(", {}", entry.state),
                         entry.only_embeds ? ", for embeddings" : "");
  }
  write_output(table);
}

void log_aliases() {
  log_info("Aliases, which `caravan run` downloads; a family's name alone means its first size:");
  std::string line;
  std::string_view family;
  for (const Alias& alias : aliases()) {
    const bool is_first = std::exchange(family, alias.family) != alias.family;
    if (is_first && !line.empty()) log_info("{}", std::exchange(line, {}));
    line += fmt::format("{}{} ({:.1f} GB)", is_first ? fmt::format("  {}:", family) : ", ", alias.size,
                        alias.megabytes / 1000.0);
  }
  log_info("{}", line);
}

}  // namespace

void list_command(const CommonArguments& common) {
  std::vector<CatalogEntry> entries = catalog();
  const size_t hidden = std::erase_if(entries, [](const CatalogEntry& entry) {
    if (!entry.obstacle.empty()) log_detail("Not shown: {}: {}", printable(entry.name), entry.obstacle);
    return !entry.obstacle.empty();
  });
  if (common.json) return print_json(entries);
  if (entries.empty()) {
    log_info("There are no models here yet.");
  } else {
    print_table(entries);
  }
  if (entries.empty() || verbosity() == Verbosity::verbose) return log_aliases();
  log_info("--verbose also lists the aliases{}.",
           hidden == 0 ? "" : fmt::format(", and {} more here that Caravan cannot run", hidden));
}

}  // namespace caravan
