#include "base/encoding.h"
#include "base/log.h"
#include "base/size.h"
#include "cli/commands.h"
#include "cli/json_result.h"
#include "cli/output.h"
#include "model/pooling.h"
#include "model/tensor_totals.h"
#include "runtime/model_files.h"

namespace caravan {
namespace {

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
  const std::optional<ChatTemplate> chat_template =
      only_embeds(spec) ? std::nullopt : files.chat_template(std::nullopt);
  const std::string source = chat_template ? chat_template->source() : "";
  const std::optional<std::string> licence = files.licence();
  const bool is_here = files.missing_bytes() == 0;

  std::vector<std::string> types;
  std::string shares;
  for (const auto& [type, bytes] : bytes_by_type(tensors)) {
    types.push_back(to_lower(type_info(type).name));
    shares += fmt::format("{}{} ({})", shares.empty() ? "" : ", ", types.back(), format_size(bytes));
  }
  if (common.json) {
    JsonResult result;
    result.text("name", files.name());
    result.text("family", spec.family);
    result.count("parameters", parameter_count(tensors));
    result.count("bytes", stored_bytes(tensors));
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
      {"size",
       fmt::format("{} parameters, {}", count_text(parameter_count(tensors)), format_size(stored_bytes(tensors)))},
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
