#include "text/chat_template_source.h"

#include "base/stand_in.h"
#include "text/builtin_templates.h"
#include "text/jinja/from_json.h"
#include "text/tokenizer.h"
#include "text/tokenizer_files.h"

namespace caravan {
namespace {

using jinja::Dict;
using jinja::Kind;
using jinja::Value;
using Texts = std::map<std::string, std::string>;

constexpr uint64_t kMaxTemplateFileBytes = jinja::kMaxSourceBytes;

// An empty dict if there is no such file.
Value read_object(const Path& path) {
  if (!is_present(path)) return Value::dict(Dict::make());
  Value object = jinja::from_json_file(path);
  if (!object.is(Kind::kDict)) fail("{} must hold a JSON object", path.string());
  return object;
}

const std::string* find_text(const Value& object, std::string_view key) {
  const Value* value = object.is(Kind::kDict) ? object.entries().find(key) : nullptr;
  return value && value->is(Kind::kString) ? &value->bytes() : nullptr;
}

// A token is a string, or an object with its "content".
void read_tokens(const Value& config, Texts& tokens) {
  if (!config.is(Kind::kDict)) return;
  for (const auto& [key, value] : config.entries()) {
    const std::string* text = value.is(Kind::kString) ? &value.bytes() : find_text(value, "content");
    if (text && key.bytes().ends_with("_token")) tokens[key.bytes()] = *text;
  }
}

Texts read_json_templates(const Value& config, const Path& path) {
  const Value* entry = config.entries().find("chat_template");
  if (!entry || entry->is(Kind::kNone)) return {};
  if (entry->is(Kind::kString)) return {{"default", entry->bytes()}};
  Texts templates;
  const auto add = [&](const std::string* name, const std::string* source) {
    if (!name || !source) {
      fail("\"chat_template\" in {} must be a string, or a list of objects with a name and a template", path.string());
    }
    templates[*name] = *source;
  };
  if (entry->is(Kind::kDict)) {
    for (const auto& named : entry->entries()) add(&named.key.bytes(), find_text(*entry, named.key.bytes()));
  } else {
    for (const Value& named : jinja::Elements(entry->is(Kind::kList) ? *entry : Value::list({*entry}))) {
      add(find_text(named, "name"), find_text(named, "template"));
    }
  }
  return templates;
}

// As in transformers, Jinja files replace what the config says.
Texts read_templates(const Path& folder, const Value& config) {
  Texts templates;
  const auto read = [&](const char* name, const Path& path) {
    if (!is_present(path)) return;
    const std::string& source = templates[name] = read_text_file(path, kMaxTemplateFileBytes);
    if (!source.empty()) refuse_stand_in(path, source);
  };
  read("default", folder / "chat_template.jinja");
  read("tool_use", folder / "additional_chat_templates" / "tool_use.jinja");
  if (templates.empty()) templates = read_json_templates(config, folder / "tokenizer_config.json");
  if (const Path path = folder / "chat_template.json"; templates.empty()) {
    templates = read_json_templates(read_object(path), path);
  }
  return templates;
}

// A tokenizer.model may come with no file that names its tokens.
Texts implied_tokens(const Path& folder) {
  const std::optional<TokenizerFile> file = find_tokenizer_file(folder);
  if (!file || file->kind == TokenizerFile::Kind::json) return {};
  const Tokenizer tokenizer = Tokenizer::from_folder(folder);
  Texts tokens;
  if (const auto id = tokenizer.special().bos) tokens["bos_token"] = tokenizer.piece(*id);
  if (const auto id = tokenizer.special().eos) tokens["eos_token"] = tokenizer.piece(*id);
  return tokens;
}

}  // namespace

ChatTemplateSource ChatTemplateSource::from_folder(const Path& folder, const std::optional<std::string>& replacement) {
  const Value config = read_object(folder / "tokenizer_config.json");
  ChatTemplateSource source;
  source.templates = replacement ? Texts{{"default", *replacement}} : read_templates(folder, config);
  source.tokens = implied_tokens(folder);
  if (source.templates.empty()) {
    if (std::optional<std::string> builtin = builtin_template(folder))
      source.templates["default"] = std::move(*builtin);
  }
  const Value token_map = read_object(folder / "special_tokens_map.json");
  // The later file wins. Transformers prefers the map only beside a config too old to list the added tokens.
  const bool prefers_map = config.entries().find("added_tokens_decoder") == nullptr;
  read_tokens(prefers_map ? config : token_map, source.tokens);
  read_tokens(prefers_map ? token_map : config, source.tokens);
  if (const Value* extra = config.entries().find("extra_special_tokens")) read_tokens(*extra, source.tokens);
  return source;
}

ChatTemplateSource ChatTemplateSource::from_gguf(const Metadata& metadata,
                                                 const std::optional<std::string>& replacement) {
  ChatTemplateSource source;
  if (replacement) {
    source.templates["default"] = *replacement;
  } else {
    if (const auto text = metadata.text("tokenizer.chat_template")) source.templates["default"] = *text;
    if (const auto text = metadata.text("tokenizer.chat_template.tool_use")) source.templates["tool_use"] = *text;
  }
  // "seperator" is the format's own spelling.
  static constexpr std::pair<const char*, const char*> kTokenKeys[] = {
      {"bos_token", "bos"},       {"eos_token", "eos"},     {"unk_token", "unknown"},
      {"sep_token", "seperator"}, {"pad_token", "padding"}, {"mask_token", "mask"}};
  const std::vector<std::string>* vocabulary = metadata.texts("tokenizer.ggml.tokens");
  for (const auto& [variable, key] : kTokenKeys) {
    // Converters write -1, or its unsigned form, for a token that the model lacks.
    const int64_t id = metadata.integer(fmt::format("tokenizer.ggml.{}_token_id", key)).value_or(-1);
    if (vocabulary && id >= 0 && id < std::ssize(*vocabulary)) source.tokens[variable] = (*vocabulary)[id];
  }
  return source;
}

}  // namespace caravan
