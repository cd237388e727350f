#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>
#include <set>
#include <string>
#include <utility>

#include "base/encoding.h"
#include "base/error.h"
#include "text/spelling.h"
#include "text/tokenizer_json.h"
#include "text/tokenizer_parts.h"

namespace caravan {
namespace {

constexpr uint64_t kMaxFileBytes = uint64_t{256} << 20;

// The files beside tokenizer.json; each is null if absent.
struct Settings {
  Json tokenizer_config;
  Json special_tokens_map;
  Json config;
  Json generation_config;
};

Json read_if_present(const Path& path) { return std::filesystem::exists(path) ? read_json_file(path) : Json(); }

Token checked_id(uint64_t id) {
  if (id >= Vocabulary::kMaxSize)
    fail("the token id {} is out of range; ids must be under {}", id, Vocabulary::kMaxSize);
  return static_cast<Token>(id);
}

Vocabulary order_by_id(const BpeTables& tables) {
  constexpr uint32_t kUnused = UINT32_MAX;
  std::vector<uint32_t> index_of;
  for (uint32_t index = 0; index < tables.ids.size(); ++index) {
    const size_t id = checked_id(tables.ids[index]);
    if (id >= index_of.size()) index_of.resize(id + 1, kUnused);
    if (index_of[id] != kUnused) fail("two tokens have the id {}", id);
    index_of[id] = index;
  }
  StringList spellings;
  for (const uint32_t index : index_of) spellings.push_back(index == kUnused ? "" : tables.spellings[index]);
  return Vocabulary(std::move(spellings));
}

Bpe read_model(const Json& model, const BpeTables& tables) {
  // The oldest files do not name the type.
  const std::string type = model.value("type", model.contains("merges") ? "BPE" : "unnamed");
  if (type != "BPE") fail("the tokenizer model '{}' is not supported; only BPE is", printable(type));
  for (const char* option : {"continuing_subword_prefix", "end_of_word_suffix", "dropout"}) {
    const Json& value = member(model, option);
    const bool set = value.is_string() ? !value.get<std::string>().empty() : !value.is_null() && value != 0;
    if (set) fail("the BPE option '{}' is not supported", option);
  }

  Vocabulary vocabulary = order_by_id(tables);
  BpeOptions options{.ignore_merges = member(model, "ignore_merges") == true,
                     .byte_fallback = member(model, "byte_fallback") == true,
                     .fuse_unknown = member(model, "fuse_unk") == true};
  if (const Json& unknown = member(model, "unk_token"); unknown.is_string()) {
    options.unknown = vocabulary.find(unknown.get<std::string>());
  }
  Bpe bpe(std::move(vocabulary), options);

  const StringList& lines = tables.merge_lines;
  const StringList& halves = tables.merge_halves;
  if (lines.size() > 0 && halves.size() > 0) fail("model.merges mixes strings and pairs");
  bpe.reserve_merges(lines.size() + halves.size() / 2);
  for (size_t i = 0; i < lines.size(); ++i) {
    if (!lines[i].starts_with("#version")) bpe.add_merge(lines[i]);
  }
  for (size_t i = 0; i < halves.size(); i += 2) bpe.add_merge(halves[i], halves[i + 1]);
  return bpe;
}

AddedToken read_added_token(const Json& token, uint64_t id) {
  const bool special = token.value("special", false);
  return {.id = checked_id(id),
          .content = token.at("content").get<std::string>(),
          .special = special,
          .normalized = token.value("normalized", !special),
          .lstrip = token.value("lstrip", false),
          .rstrip = token.value("rstrip", false),
          .single_word = token.value("single_word", false)};
}

std::vector<AddedToken> read_added_tokens(const Json& document, const Json& tokenizer_config) {
  std::vector<AddedToken> added;
  std::set<Token> ids;
  const auto add = [&](AddedToken token) {
    if (ids.insert(token.id).second) added.push_back(std::move(token));
  };
  for (const Json& token : member(document, "added_tokens"))
    add(read_added_token(token, token.at("id").get<uint64_t>()));
  // Some fine-tunes list their new tokens only here.
  for (const auto& entry : member(tokenizer_config, "added_tokens_decoder").items()) {
    const std::string& key = entry.key();
    uint64_t id = 0;
    if (std::from_chars(key.data(), key.data() + key.size(), id).ec != std::errc()) {
      fail("the key '{}' in tokenizer_config.json's added_tokens_decoder is not a token id", printable(key));
    }
    add(read_added_token(entry.value(), id));
  }
  return added;
}

// The token that the post-processor puts before a text.
std::optional<int64_t> leading_token(const Json& processor) {
  if (processor.is_null()) return std::nullopt;
  const std::string type = processor.at("type").get<std::string>();
  if (type == "ByteLevel") return std::nullopt;
  if (type == "BertProcessing" || type == "RobertaProcessing") return processor.at("cls").at(1).get<int64_t>();
  if (type == "TemplateProcessing") {
    const Json& first = member(processor.at("single").at(0), "SpecialToken");
    if (first.is_null()) return std::nullopt;
    return processor.at("special_tokens").at(first.at("id").get<std::string>()).at("ids").at(0).get<int64_t>();
  }
  if (type != "Sequence") fail("the post-processor '{}' is not supported", printable(type));
  std::optional<int64_t> leading;
  for (const Json& inner : processor.at("processors")) {
    if (const auto id = leading_token(inner)) leading = id;
  }
  return leading;
}

// A setting such as `eos_token` is a string, or an object with its "content". Empty if it is neither.
std::string token_name(const Json& setting) {
  const Json& name = setting.is_object() ? member(setting, "content") : setting;
  return name.is_string() ? name.get<std::string>() : "";
}

std::optional<Token> find_token(const std::string& content, const TokenizerSpec& spec) {
  if (content.empty()) return std::nullopt;
  const auto token = std::ranges::find(spec.added, content, &AddedToken::content);
  return token != spec.added.end() ? token->id : spec.bpe.vocabulary().find(content);
}

// Finds the token that a setting names, and makes it special.
std::optional<Token> adopt_named_token(const Json& setting, TokenizerSpec& spec) {
  const std::string content = token_name(setting);
  const std::optional<Token> id = find_token(content, spec);
  if (!id) return std::nullopt;
  const auto token = std::ranges::find(spec.added, content, &AddedToken::content);
  (token != spec.added.end() ? *token : spec.added.emplace_back(AddedToken{.id = *id, .content = content})).special =
      true;
  return id;
}

// A setting such as `eos_token_id` holds one id or a list.
void append_ids(const Json& setting, std::vector<int64_t>& ids) {
  for (const Json& id : setting) ids.push_back(id.get<int64_t>());
}

void read_special_tokens(const Json& document, const Settings& settings, TokenizerSpec& spec) {
  std::vector<int64_t> starts;
  const std::optional<int64_t> leading = leading_token(member(document, "post_processor"));
  if (leading) starts.push_back(*leading);
  for (const Json* file : {&settings.tokenizer_config, &settings.special_tokens_map}) {
    if (const auto id = adopt_named_token(member(*file, "bos_token"), spec)) starts.push_back(*id);
    if (const auto id = adopt_named_token(member(*file, "eos_token"), spec)) spec.end.push_back(*id);
    if (!spec.padding) spec.padding = find_token(token_name(member(*file, "pad_token")), spec);
  }
  for (const Json* file : {&settings.generation_config, &settings.config, &member(settings.config, "text_config")}) {
    append_ids(member(*file, "bos_token_id"), starts);
    append_ids(member(*file, "eos_token_id"), spec.end);
  }
  if (!starts.empty()) spec.bos = starts.front();
  if (!spec.end.empty()) spec.eos = spec.end.front();
  spec.add_bos = leading.has_value() || member(settings.tokenizer_config, "add_bos_token") == true;
}

// For Llama's SentencePiece tokenizer, `legacy` and `add_prefix_space` say where the space marker goes, and
// tokenizer.json is often older than they are.
void apply_prefix_settings(const Json& document, const Json& config, TextPipeline& pipeline) {
  const Json& name = member(config, "tokenizer_class");
  if (name != "LlamaTokenizer" && name != "LlamaTokenizerFast") return;
  if (member(document.at("model"), "byte_fallback") != true) return;
  const Json& legacy = member(config, "legacy");
  const Json& add_prefix_space = member(config, "add_prefix_space");
  const bool declares_metaspace = member(member(document, "pre_tokenizer"), "type") == "Metaspace";
  if (!declares_metaspace && !member(document, "pre_tokenizer").is_null()) return;

  PrependScheme scheme = PrependScheme::never;
  if (add_prefix_space != false) {
    // Without Metaspace the file's normalizer marks every stretch of text, which is the legacy behaviour.
    if (!legacy.is_boolean() || (legacy == true && !declares_metaspace)) return;
    scheme = legacy == true ? PrependScheme::always : PrependScheme::first;
  }
  pipeline.normalizers.clear();
  pipeline.pre_tokenizers = {metaspace_stage(std::string(kSpaceMarker), scheme, false)};
  pipeline.decoder.leading_space = scheme == PrependScheme::never ? LeadingSpace::kept : LeadingSpace::one_dropped;
}

TokenizerSpec read_spec(const Json& document, const BpeTables& tables, const Settings& settings) {
  TokenizerSpec spec{read_model(document.at("model"), tables), read_pipeline(document),
                     read_added_tokens(document, settings.tokenizer_config)};
  apply_prefix_settings(document, settings.tokenizer_config, spec.pipeline);
  read_special_tokens(document, settings, spec);
  return spec;
}

}  // namespace

Tokenizer Tokenizer::from_folder(const Path& folder) {
  const Path path = folder / "tokenizer.json";
  if (!std::filesystem::exists(path)) {
    fail(
        "{} has no tokenizer.json; download it from the model's page, or write it with transformers' "
        "AutoTokenizer.from_pretrained(folder).save_pretrained(folder)",
        folder.string());
  }
  const Settings settings{read_if_present(folder / "tokenizer_config.json"),
                          read_if_present(folder / "special_tokens_map.json"), read_if_present(folder / "config.json"),
                          read_if_present(folder / "generation_config.json")};
  std::string text = read_text_file(path, kMaxFileBytes);
  if (text.starts_with("version https://git-lfs")) {
    fail("{} is a Git LFS pointer, not the tokenizer; run 'git lfs pull' in that folder", path.string());
  }
  try {
    BpeTables tables;
    const Json document = parse_tokenizer_json(std::exchange(text, {}), tables);
    return Tokenizer(std::make_shared<const Parts>(read_spec(document, tables, settings)));
  } catch (const Error& error) {
    fail("cannot load {}: {}", path.string(), error.what());
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    fail("cannot load the tokenizer in {}: a field of its files is missing or of the wrong kind ({})", folder.string(),
         cause.substr(cause.find(' ') + 1));
  }
}

}  // namespace caravan
