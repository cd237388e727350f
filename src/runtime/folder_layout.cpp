#include "runtime/folder_layout.h"

#include <algorithm>
#include <sstream>

#include "base/encoding.h"
#include "base/error.h"
#include "model/tensors.h"
#include "text/tokenizer_files.h"

namespace caravan {
namespace {

constexpr uint64_t kMostCardBytes = uint64_t{16} << 20;

std::string_view bare_value(std::string_view text) {
  constexpr std::string_view kWrapping = " \t\r\"'[]";
  text = text.substr(0, text.find(" #"));
  text.remove_prefix(std::min(text.find_first_not_of(kWrapping), text.size()));
  return text.substr(0, text.find_last_not_of(kWrapping) + 1);
}

// The value of a top-level key in a model card's front matter; of a list written as a block, the first item.
std::optional<std::string> card_field(const std::string& card, const std::string& key) {
  std::istringstream lines(card);
  std::string line;
  if (!std::getline(lines, line) || !line.starts_with("---")) return std::nullopt;
  while (std::getline(lines, line) && !line.starts_with("---")) {
    if (!line.starts_with(key + ":")) continue;
    std::string_view value = bare_value(std::string_view(line).substr(key.size() + 1));
    if (value.empty() && std::getline(lines, line) && bare_value(line).starts_with("- ")) {
      value = bare_value(bare_value(line).substr(2));
    }
    return value.empty() ? std::nullopt : std::optional(printable(value));
  }
  return std::nullopt;
}

}  // namespace

Outline FolderLayout::outline() {
  if (!outline_) outline_ = outline_without_weights();
  if (!outline_) unclaimed_ = open();
  return *outline_;
}

OpenModel FolderLayout::open() {
  OpenModel model = unclaimed_ ? *std::exchange(unclaimed_, std::nullopt) : load();
  outline_.emplace(model.first, model.second->tensors());
  return model;
}

Tokenizer FolderLayout::tokenizer() { return Tokenizer::from_folder(text_folder_); }

std::optional<ChatTemplate> FolderLayout::chat_template(const std::optional<std::string>& replacement) {
  return ChatTemplate::from_folder(text_folder_, replacement);
}

Metadata FolderLayout::tokenizer_keys() {
  if (!has_tokenizer(text_folder_)) return {};
  Metadata keys = tokenizer().gguf_keys(outline().first.vocabulary);
  if (const auto own = chat_template(std::nullopt)) keys.values.merge(own->gguf_keys().values);
  return keys;
}

std::optional<std::string> FolderLayout::licence() {
  std::string card;
  try {
    card = read_text_file(text_folder_ / "README.md", kMostCardBytes);
  } catch (const Error&) {
    return std::nullopt;  // a model needs no card
  }
  const std::optional<std::string> name = card_field(card, "license");
  return name == "other" ? card_field(card, "license_name").value_or(*name) : name;
}

bool has_tokenizer(const Path& folder) { return find_tokenizer_file(folder).has_value(); }

Outline implied_outline(ModelSpec spec, WeightType type) {
  TensorTable tensors;
  for (const TensorSpec& tensor : tensor_specs(spec)) tensors[tensor.name] = {type, shape_of(spec, tensor)};
  return {std::move(spec), std::move(tensors)};
}

}  // namespace caravan
