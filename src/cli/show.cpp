#include <algorithm>
#include <map>

#include "base/encoding.h"
#include "base/log.h"
#include "base/size.h"
#include "cli/commands.h"
#include "cli/json_result.h"
#include "cli/output.h"
#include "model/pooling.h"
#include "runtime/model_files.h"

namespace caravan {
namespace {

struct WeightTotals {
  uint64_t parameters = 0;
  uint64_t bytes = 0;
  std::vector<std::pair<std::string, uint64_t>> bytes_by_type;  // largest first
};

WeightTotals sum_up(const TensorTable& tensors) {
  WeightTotals weights;
  std::map<std::string, uint64_t> by_type;
  for (const auto& [name, info] : tensors) {
    weights.parameters += info.rows() * info.columns();
    weights.bytes += info.bytes();
    by_type[to_lower(type_info(info.type).name)] += info.bytes();
  }
  weights.bytes_by_type.assign(by_type.begin(), by_type.end());
  std::ranges::stable_sort(weights.bytes_by_type, std::greater(), [](const auto& type) { return type.second; });
  return weights;
}

std::string count_text(uint64_t count) {
  if (count >= 1'000'000'000) return fmt::format("{:.2f} billion", static_cast<double>(count) / 1e9);
  return count >= 1'000'000 ? fmt::format("{:.0f} million", static_cast<double>(count) / 1e6) : std::to_string(count);
}

std::pair<const char*, std::string> use_row(const ModelSpec& spec, const std::string& chat_template, bool is_shown) {
  if (only_embeds(spec)) {
    return {"makes", fmt::format("embeddings of {} values, from {}", spec.width, pooling_text(spec.pooling))};
  }
  if (chat_template.empty()) return {"template", "none, so it completes raw text"};
  return {"template", fmt::format("Jinja, {} bytes{}", chat_template.size(), is_shown ? "" : "; --verbose prints it")};
}

}  // namespace

void show_command(const CommonArguments& common) {
  const ModelFiles files(common.model, true);
  const auto [spec, tensors] = files.outline();
  const WeightTotals weights = sum_up(tensors);
  const std::optional<ChatTemplate> chat_template =
      only_embeds(spec) ? std::nullopt : files.chat_template(std::nullopt);
  const std::string source = chat_template ? chat_template->source() : "";
  const std::optional<std::string> licence = files.licence();
  const bool is_here = files.missing_bytes() == 0;

  std::vector<std::string> types;
  std::string shares;
  for (const auto& [type, bytes] : weights.bytes_by_type) {
    types.push_back(type);
    shares += fmt::format("{}{} ({})", shares.empty() ? "" : ", ", type, format_size(bytes));
  }
  if (common.json) {
    JsonResult result;
    result.text("name", files.name());
    result.text("family", spec.family);
    result.count("parameters", weights.parameters);
    result.count("bytes", weights.bytes);
    result.texts("types", types);
    result.count("trained_context", spec.trained_context);
    result.text("chat_template", source);
    if (only_embeds(spec)) result.text("pooling", name_of(spec.pooling));
    result.text("licence", licence.value_or(""));
    result.text("path", files.path().string());
    result.flag("downloaded", is_here);
    return result.print();
  }

  const bool shows_source = verbosity() == Verbosity::verbose && !source.empty();
  const std::pair<const char*, std::string> rows[] = {
      {"name", files.name()},
      {"family", spec.family},
      {"size", fmt::format("{} parameters, {}", count_text(weights.parameters), format_size(weights.bytes))},
      {"types", shares},
      {"context", fmt::format("{} tokens", spec.trained_context)},
      use_row(spec, source, shows_source),
      {"licence", licence.value_or("not stated")},
      {"path", is_here ? files.path().string() : "not downloaded"},
  };
  for (const auto& [label, text] : rows) write_output(fmt::format("{:<10}{}\n", label, text));
  if (shows_source) write_output("\n" + source + "\n");
}

}  // namespace caravan
