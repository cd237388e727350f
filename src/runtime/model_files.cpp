#include "runtime/model_files.h"

#include "runtime/locate.h"

namespace caravan {

ModelFiles::ModelFiles(const std::string& name, bool needs_weights) : ModelFiles(locate(name, needs_weights)) {}

ModelFiles::ModelFiles(HubModel location) : location_(std::move(location)), layout_(find_layout(location_)) {}

std::string ModelFiles::short_name() const {
  if (!is_present(name())) return name();
  const Path whole = std::filesystem::absolute(path()).lexically_normal();
  std::error_code ignored;
  if (!std::filesystem::is_directory(whole, ignored)) return whole.stem().string();
  return (whole.has_filename() ? whole : whole.parent_path()).filename().string();
}

void ModelFiles::download() {
  if (!location_.download) return;
  std::exchange(location_.download, nullptr)();
  location_.peek = nullptr;
  layout_ = find_layout(location_);
}

std::optional<std::string> ModelFiles::licence() const {
  std::optional<std::string> stated = layout_->licence();
  if (!stated && !location_.licence.empty()) return location_.licence;
  return stated;
}

Metadata ModelFiles::text_keys() const {
  Metadata keys = layout_->tokenizer_keys();
  keys.values["general.name"] = layout_->title().value_or(short_name());
  if (const std::optional<std::string> known = licence()) keys.values["general.license"] = *known;
  return keys;
}

}  // namespace caravan
