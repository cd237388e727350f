#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "base/encoding.h"
#include "base/error.h"
#include "base/stand_in.h"
#include "text/gguf_pre_tokenizers.h"
#include "text/sentencepiece.h"
#include "text/spelling.h"
#include "text/tiktoken.h"
#include "text/tokenizer_files.h"
#include "text/tokenizer_json.h"
#include "text/tokenizer_limits.h"
#include "text/tokenizer_parts.h"

namespace caravan {
namespace {

constexpr uint64_t kMaxFileBytes = uint64_t{256} << 20;
constexpr size_t kMostWordCharacters = 1000;

// The files beside the vocabulary; each is null if absent.
struct Settings {
  Json tokenizer_config;
  Json special_tokens_map;
  Json config;
  Json generation_config;
  Json params;
  Json sentence_bert_config;
};

Json read_if_present(const Path& path) { return is_present(path) ? read_json_file(path) : Json(); }

// A setting such as `eos_token` is a string, or an object with its "content". Empty if it is neither.
std::string token_name(const Json& setting) {
  const Json& name = setting.is_object() ? member(setting, "content") : setting;
  return name.is_string() ? name.get<std::string>() : "";
}

// The library would turn any real number into one, however large.
int64_t whole_number(const Json& value) {
  if (!value.is_number_integer()) fail("{} is not a whole number, as ids and lengths are", printable(dump_json(value)));
  return value.get<int64_t>();
}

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
    check_highest_id(id, tables.ids.size());
    if (id >= index_of.size()) index_of.resize(id + 1, kUnused);
    if (index_of[id] != kUnused) fail("two tokens have the id {}", id);
    index_of[id] = index;
  }
  StringList spellings;
  for (const uint32_t index : index_of) spellings.push_back(index == kUnused ? "" : tables.spellings[index]);
  return Vocabulary(std::move(spellings));
}

// The oldest files do not name it.
std::string type_of(const Json& model) {
  const char* implied = model.contains("max_input_chars_per_word") ? "WordPiece" : "unnamed";
  return model.value("type", model.contains("merges") ? "BPE" : implied);
}

WordPiece read_word_piece(const Json& model, const Vocabulary& vocabulary) {
  const std::string unknown = token_name(member(model, "unk_token"));
  const std::optional<Token> id = vocabulary.find(unknown);
  if (!id) fail("WordPiece needs an unk_token, and '{}' is not in the vocabulary", printable(unknown));
  const WordPiece usual;
  const size_t longest = whole_number(model.value("max_input_chars_per_word", Json(usual.most_characters)));
  const WordPiece read{*id, model.value("continuing_subword_prefix", usual.prefix), longest};
  check_token_size(read.prefix);
  // Spelling a word takes time that grows with the square of its length.
  if (read.most_characters > kMostWordCharacters) fail("max_input_chars_per_word is over {}", kMostWordCharacters);
  return read;
}

Bpe read_model(const Json& model, const BpeTables& tables) {
  const std::string type = type_of(model);
  if (type == "WordPiece") return {order_by_id(tables), {}};
  if (type != "BPE") fail("the tokenizer model '{}' is not supported; BPE and WordPiece are", printable(type));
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
  for (const Json& token : member(document, "added_tokens")) add(read_added_token(token, whole_number(token.at("id"))));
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

// The tokens that the post-processor puts before and after a text.
struct Frame {
  std::optional<int64_t> leading;
  std::optional<int64_t> closing;
};

Frame read_frame(const Json& processor) {
  if (processor.is_null()) return {};
  const std::string type = processor.at("type").get<std::string>();
  if (type == "ByteLevel") return {};
  if (type == "BertProcessing" || type == "RobertaProcessing")
    return {whole_number(processor.at("cls").at(1)), whole_number(processor.at("sep").at(1))};
  if (type == "TemplateProcessing") {
    const Json& parts = processor.at("single");
    const auto token_at = [&](size_t index) -> std::optional<int64_t> {
      const Json& token = member(parts.at(index), "SpecialToken");
      if (token.is_null()) return std::nullopt;
      return whole_number(processor.at("special_tokens").at(token.at("id").get<std::string>()).at("ids").at(0));
    };
    return {token_at(0), token_at(parts.size() - 1)};
  }
  if (type != "Sequence") fail("the post-processor '{}' is not supported", printable(type));
  Frame frame;
  for (const Json& inner : processor.at("processors")) {
    const auto [leading, closing] = read_frame(inner);
    if (leading) frame.leading = leading;
    if (closing) frame.closing = closing;
  }
  return frame;
}

std::optional<Token> find_token(const std::string& content, const TokenizerSpec& spec) {
  if (content.empty()) return std::nullopt;
  const auto token = std::ranges::find(spec.added, content, &AddedToken::content);
  return token != spec.added.end() ? token->id : spec.bpe.vocabulary().find(content);
}

// Names of no token are passed over.
void make_special(std::set<std::string> names, TokenizerSpec& spec) {
  names.erase("");
  for (AddedToken& token : spec.added) token.special |= names.erase(token.content) > 0;
  for (const std::string& name : names) {
    if (const std::optional<Token> id = spec.bpe.vocabulary().find(name))
      spec.added.push_back({.id = *id, .content = name, .special = true});
  }
}

// Finds the token that a setting names, and makes it special.
std::optional<Token> adopt_named_token(const Json& setting, TokenizerSpec& spec) {
  make_special({token_name(setting)}, spec);
  return find_token(token_name(setting), spec);
}

// A setting such as `eos_token_id` holds one id or a list.
void append_ids(const Json& file, const char* key, const char* file_name, std::vector<int64_t>& ids) {
  for (const Json& id : member(file, key)) {
    const double value = id.is_number() ? id.get<double>() : NAN;
    if (!(std::abs(value) <= UINT32_MAX) || value != std::floor(value)) {
      fail("\"{}\" in {} must be a token id or a list of them, not {}", key, file_name, printable(dump_json(id)));
    }
    ids.push_back(static_cast<int64_t>(value));
  }
}

// What the settings name goes before what `spec` has from the vocabulary's own file.
void read_special_tokens(const Frame& frame, const Settings& settings, TokenizerSpec& spec) {
  std::vector<int64_t> starts;
  if (frame.leading) starts.push_back(*frame.leading);
  for (const Json* file : {&settings.tokenizer_config, &settings.special_tokens_map}) {
    if (const auto id = adopt_named_token(member(*file, "bos_token"), spec)) starts.push_back(*id);
    if (const auto id = adopt_named_token(member(*file, "eos_token"), spec)) spec.end.push_back(*id);
    if (const auto id = find_token(token_name(member(*file, "unk_token")), spec)) spec.unused.unknown = id;
    if (const auto id = find_token(token_name(member(*file, "pad_token")), spec)) spec.unused.padding = id;
  }
  for (const auto& [file, name] :
       {std::pair(&settings.generation_config, "generation_config.json"), std::pair(&settings.config, "config.json"),
        std::pair(&member(settings.config, "text_config"), "config.json")}) {
    append_ids(*file, "bos_token_id", name, starts);
    append_ids(*file, "eos_token_id", name, spec.end);
  }
  if (!starts.empty()) spec.bos = starts.front();
  if (spec.eos) spec.end.push_back(*spec.eos);
  if (!spec.end.empty()) spec.eos = spec.end.front();
  const Json& add_bos = member(settings.tokenizer_config, "add_bos_token");
  spec.add_bos = frame.leading.has_value() || (add_bos.is_boolean() ? add_bos == true : spec.add_bos);
  const bool adds_eos = member(settings.tokenizer_config, "add_eos_token") == true;
  spec.closing = frame.closing || !adds_eos ? frame.closing : spec.eos;
}

// For Llama's SentencePiece tokenizer, `legacy` and `add_prefix_space` say where the space marker goes, and
// tokenizer.json is often older than they are.
void apply_prefix_settings(const Json& pre_tokenizer, const Json& config, TokenizerSpec& spec) {
  const Json& name = member(config, "tokenizer_class");
  if (name != "LlamaTokenizer" && name != "LlamaTokenizerFast") return;
  if (!spec.bpe.options().byte_fallback) return;
  const Json& legacy = member(config, "legacy");
  const Json& add_prefix_space = member(config, "add_prefix_space");
  const bool declares_metaspace = member(pre_tokenizer, "type") == "Metaspace";
  if (!declares_metaspace && !pre_tokenizer.is_null()) return;

  PrependScheme scheme = PrependScheme::never;
  if (add_prefix_space != false) {
    // Without Metaspace the file's normalizer marks every stretch of text, which is the legacy behaviour.
    if (!legacy.is_boolean() || (legacy == true && !declares_metaspace)) return;
    scheme = legacy == true ? PrependScheme::always : PrependScheme::first;
  }
  TextPipeline& pipeline = spec.pipeline;
  pipeline.normalizers.clear();
  pipeline.pre_tokenizers = {metaspace_stage(std::string(kSpaceMarker), scheme, false)};
  pipeline.decoder.leading_space = scheme == PrependScheme::never ? LeadingSpace::kept : LeadingSpace::one_dropped;
}

TokenizerSpec read_tokenizer_json(std::string text, const Settings& settings) {
  BpeTables tables;
  const Json document = parse_tokenizer_json(std::exchange(text, {}), tables);
  TokenizerSpec spec{read_model(document.at("model"), tables), read_pipeline(document),
                     read_added_tokens(document, settings.tokenizer_config)};
  apply_prefix_settings(member(document, "pre_tokenizer"), settings.tokenizer_config, spec);
  if (const Json& model = document.at("model"); type_of(model) == "WordPiece")
    spec.word_piece = read_word_piece(model, spec.bpe.vocabulary());
  if (member(settings.sentence_bert_config, "do_lower_case") == true)
    spec.pipeline.normalizers.insert(spec.pipeline.normalizers.begin(), lowercase_normalizer());
  read_special_tokens(read_frame(member(document, "post_processor")), settings, spec);
  return spec;
}

// vocab.json and merges.txt do not say how text is split; the class that transformers would read them with does.
TextPipeline pipeline_of_class(const Settings& settings) {
  const Json& declared = member(settings.tokenizer_config, "tokenizer_class");
  const Json& type = member(settings.config, "model_type");
  const bool is_qwen = type.is_string() && type.get<std::string>().starts_with("qwen");
  const std::string name = declared.is_string() ? declared.get<std::string>()
                           : is_qwen            ? "Qwen2Tokenizer"
                                                : "GPT2Tokenizer";
  if (name.starts_with("Qwen2Tokenizer")) return byte_level_pipeline("qwen2").pipeline;
  if (!name.starts_with("GPT2Tokenizer")) {
    fail("the class '{}' is not supported without a tokenizer.json; GPT2Tokenizer and Qwen2Tokenizer are",
         printable(name));
  }
  const bool add_prefix_space = member(settings.tokenizer_config, "add_prefix_space") == true;
  return {
      {}, {byte_level_stage(add_prefix_space, true)}, {{byte_level_decoder()}}, "GPT2Tokenizer with add_prefix_space"};
}

TokenizerSpec read_vocab_and_merges(std::string_view text, const Path& folder, const Settings& settings) {
  BpeTables tables;
  const Json vocabulary = parse_json(text, "it");
  for (const auto& entry : vocabulary.items()) {
    tables.spellings.push_back(entry.key());
    tables.ids.push_back(whole_number(entry.value()));
  }
  const std::string merges = read_text_file(folder / "merges.txt", kMaxFileBytes);
  refuse_stand_in(folder / "merges.txt", merges);
  for (const std::string_view line : nonempty_lines(merges)) tables.merge_lines.push_back(line);
  TokenizerSpec spec{read_model({{"type", "BPE"}}, tables), pipeline_of_class(settings)};
  // Both classes name this token unless they are told another.
  if (member(settings.tokenizer_config, "eos_token").is_null()) spec.eos = adopt_named_token("<|endoftext|>", spec);
  return spec;
}

// The file is the same for every Llama 3. The first was the one with no scaling of RoPE.
Llama3Names llama3_names(const Settings& settings) {
  const bool is_first = settings.params.is_object() && member(settings.params, "use_scaled_rope") != true;
  return is_first ? Llama3Names::of_3_0 : Llama3Names::since_3_1;
}

// Without a tokenizer.json, added tokens are listed in the files beside the vocabulary.
void add_listed_tokens(const Path& folder, const Settings& settings, TokenizerSpec& spec) {
  std::map<Token, AddedToken> added;
  const Json oldest_list = read_if_present(folder / "added_tokens.json");
  for (const auto& entry : oldest_list.items()) {
    const Token id = checked_id(whole_number(entry.value()));
    added[id] = {.id = id, .content = entry.key()};
  }
  for (AddedToken& token : spec.added) added[token.id] = std::move(token);
  for (AddedToken& token : read_added_tokens(Json(), settings.tokenizer_config)) {
    // Gemma's config lists its runs of spaces, which only SentencePiece's own way of matching finds.
    if (added[token.id].verbatim && token.content.find(kSpaceMarker) != std::string::npos) continue;
    // A marker put before the token's text would keep it from matching after a word.
    if (spec.bpe.options().byte_fallback) token.normalized = false;
    added[token.id] = std::move(token);
  }
  spec.added.clear();
  for (auto& [id, token] : added) spec.added.push_back(std::move(token));
  std::set<std::string> names;
  for (const Json* file : {&settings.tokenizer_config, &settings.special_tokens_map}) {
    for (const char* key : {"unk_token", "pad_token"}) names.insert(token_name(member(*file, key)));
    for (const Json& name : member(*file, "additional_special_tokens")) names.insert(token_name(name));
  }
  make_special(std::move(names), spec);
}

std::string read_vocabulary_file(const TokenizerFile& file) {
  std::string bytes = read_file(file.path, kMaxFileBytes);
  refuse_stand_in(file.path, bytes);
  const bool binary = file.kind == TokenizerFile::Kind::sentencepiece || file.kind == TokenizerFile::Kind::llama2c;
  if (binary) return bytes;
  return decode_text(std::move(bytes), file.path.string());
}

TokenizerSpec read_spec(TokenizerFile::Kind kind, std::string bytes, const Path& folder, const Settings& settings) {
  using enum TokenizerFile::Kind;
  if (kind == json) return read_tokenizer_json(std::move(bytes), settings);
  TokenizerSpec spec = kind == sentencepiece ? read_sentencepiece(bytes)
                       : kind == tiktoken    ? read_llama3_tiktoken(bytes, llama3_names(settings))
                       : kind == llama2c     ? read_llama2c_tokenizer(bytes)
                                             : read_vocab_and_merges(bytes, folder, settings);
  add_listed_tokens(folder, settings, spec);
  apply_prefix_settings(Json(), settings.tokenizer_config, spec);
  read_special_tokens({}, settings, spec);
  // llama2.c's checkpoints, which have no config, end a story by starting the next.
  const bool bare = settings.config.is_null() && settings.params.is_null() && settings.tokenizer_config.is_null();
  if ((kind == llama2c || (kind == sentencepiece && bare)) && spec.bos) spec.end.push_back(*spec.bos);
  return spec;
}

}  // namespace

Tokenizer Tokenizer::from_folder(const Path& folder) {
  const std::optional<TokenizerFile> file = find_tokenizer_file(folder);
  if (!file) {
    fail(
        "{} has no tokenizer.json, tokenizer.model, tokenizer.bin or vocab.json; download the model's tokenizer into "
        "that folder (the stories models use llama2.c's tokenizer.bin, or Llama 2's tokenizer.model)",
        folder.string());
  }
  const Settings settings{read_if_present(folder / "tokenizer_config.json"),
                          read_if_present(folder / "special_tokens_map.json"),
                          read_if_present(folder / "config.json"),
                          read_if_present(folder / "generation_config.json"),
                          file->kind == TokenizerFile::Kind::json ? Json() : read_if_present(folder / "params.json"),
                          read_if_present(folder / "sentence_bert_config.json")};
  std::string bytes = read_vocabulary_file(*file);
  try {
    return Tokenizer(std::make_shared<const Parts>(read_spec(file->kind, std::move(bytes), folder, settings)));
  } catch (const Error& error) {
    fail("cannot load {}: {}", file->path.string(), error.what());
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    fail("cannot load the tokenizer in {}: a field of its files is missing or of the wrong kind ({})", folder.string(),
         cause.substr(cause.find(' ') + 1));
  }
}

}  // namespace caravan
