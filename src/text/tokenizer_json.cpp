#include "text/tokenizer_json.h"

#include <nlohmann/json.hpp>

#include <string>
#include <utility>

#include "base/encoding.h"
#include "base/error.h"
#include "text/bert_pipeline.h"
#include "text/tokenizer_limits.h"
#include "text/unicode.h"

namespace caravan {
namespace {

// Receives the parser's events and builds the tree, except for the two large tables.
class DocumentBuilder {
 public:
  DocumentBuilder(std::string_view text, Json& root, BpeTables& tables) : text_(text), root_(root), tables_(tables) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  static bool binary(Json::binary_t& /*value*/) { return false; }

  bool number_unsigned(uint64_t value) {
    if (table_ != Table::vocab) return add(value);
    tables_.ids.push_back(value);
    return true;
  }

  bool string(std::string& value) {
    if (table_ == Table::merges) {
      tables_.merge_lines.push_back(value);
    } else if (table_ == Table::merge_pair) {
      tables_.merge_halves.push_back(value);
      ++halves_;
    } else {
      add(value);
    }
    return true;
  }

  bool key(std::string& name) {
    if (table_ == Table::vocab) {
      tables_.spellings.push_back(name);
      return true;
    }
    if (open_.size() == 1) in_model_ = name == "model";
    key_ = name;
    return true;
  }

  bool start_object(size_t /*size*/) { return open(Json::value_t::object, "vocab", Table::vocab); }
  bool end_object() { return close(); }

  bool start_array(size_t /*size*/) {
    if (table_ != Table::merges) return open(Json::value_t::array, "merges", Table::merges);
    table_ = Table::merge_pair;
    halves_ = 0;
    return true;
  }

  bool end_array() {
    if (table_ != Table::merge_pair) return close();
    if (halves_ != 2) fail("a merge has {} parts instead of two", halves_);
    table_ = Table::merges;
    return true;
  }

  bool parse_error(size_t position, const std::string& /*token*/, const Json::exception& error) const {
    if (position > text_.size()) fail("it is not valid JSON: it is cut off; download it again");
    fail_parsing_json(text_, "it", position, error.what());
  }

 private:
  enum class Table { none, vocab, merges, merge_pair };
  static constexpr size_t kMaxDepth = 32;
  // Ordered objects are searched from the start for each new key.
  static constexpr size_t kMaxKeys = 4096;

  Json& place(Json value) {
    if (table_ == Table::vocab) {
      fail("the value of '{}' in model.vocab is not a token id",
           printable(tables_.spellings[tables_.spellings.size() - 1]));
    }
    if (table_ != Table::none) fail("model.merges holds something other than strings");
    if (open_.empty()) return root_ = std::move(value);
    Json& parent = *open_.back();
    if (parent.is_array()) return parent.emplace_back(std::move(value));
    if (parent.size() == kMaxKeys) fail("an object other than model.vocab has over {} keys", kMaxKeys);
    return parent[key_] = std::move(value);
  }

  bool add(Json value) {
    place(std::move(value));
    return true;
  }

  bool open(Json::value_t kind, std::string_view table_key, Table table) {
    if (open_.size() == kMaxDepth) fail("it is nested more than {} levels deep", kMaxDepth);
    open_.push_back(&place(Json(kind)));
    if (in_model_ && open_.size() == 3 && key_ == table_key) table_ = table;
    return true;
  }

  bool close() {
    table_ = Table::none;
    open_.pop_back();
    return true;
  }

  std::string_view text_;
  Json& root_;
  BpeTables& tables_;
  std::vector<Json*> open_;  // the containers not yet closed, outermost first
  std::string key_;
  bool in_model_ = false;
  Table table_ = Table::none;
  int halves_ = 0;
};

// Pre-tokenizers nest one call deeper for each stage.
constexpr size_t kMaxStages = 32;
// Of pre-tokenizers that may double a word's bytes.
constexpr size_t kMaxRespellings = 2;

// Lists the stages under `stage`, with sequences opened.
void flatten(const Json& stage, const char* list_key, std::vector<const Json*>& stages) {
  if (stage.is_null()) return;
  if (stage.at("type") == "Sequence") {
    for (const Json& inner : stage.at(list_key)) flatten(inner, list_key, stages);
  } else {
    stages.push_back(&stage);
  }
  if (stages.size() > kMaxStages) fail("it declares more than {} {}", kMaxStages, list_key);
}

std::vector<const Json*> stages_of(const Json& stage, const char* list_key) {
  std::vector<const Json*> stages;
  flatten(stage, list_key, stages);
  return stages;
}

std::string text_of(const Json& stage, const char* key) { return stage.at(key).get<std::string>(); }

std::string inserted_text(const Json& stage, const char* key) {
  std::string text = text_of(stage, key);
  if (text.size() > kMaxInsertedBytes)
    fail("a stage's '{}' has {} bytes, and the limit is {}", key, text.size(), kMaxInsertedBytes);
  return text;
}

bool is_one_character(std::string_view text) {
  return !text.empty() && unicode::first_character(text).size == text.size();
}

std::string space_marker(const Json& stage) {
  std::string marker = text_of(stage, "replacement");
  if (!is_one_character(marker)) fail("Metaspace's replacement '{}' is not one character", printable(marker));
  return marker;
}

Pattern read_pattern(const Json& stage) {
  const Json& pattern = stage.at("pattern");
  return pattern.contains("Regex") ? Pattern::regex(text_of(pattern, "Regex"))
                                   : Pattern::literal(text_of(pattern, "String"));
}

SplitBehavior read_behavior(const Json& stage) {
  const std::string name = stage.value("behavior", "Isolated");
  if (name == "Removed") return SplitBehavior::removed;
  if (name == "Isolated") return SplitBehavior::isolated;
  if (name == "MergedWithPrevious") return SplitBehavior::merged_with_previous;
  if (name == "MergedWithNext") return SplitBehavior::merged_with_next;
  if (name == "Contiguous") return SplitBehavior::contiguous;
  fail("the split behavior '{}' is not supported", printable(name));
}

PrependScheme read_prepend_scheme(const Json& stage) {
  if (member(stage, "add_prefix_space") == false) return PrependScheme::never;
  const std::string name = stage.value("prepend_scheme", "always");
  if (name == "always") return PrependScheme::always;
  if (name == "first") return PrependScheme::first;
  if (name == "never") return PrependScheme::never;
  fail("the prepend scheme '{}' is not supported", printable(name));
}

BertOptions read_bert_options(const Json& stage) {
  const bool lowercase = stage.value("lowercase", true);
  const Json& strip_accents = member(stage, "strip_accents");
  return {lowercase, strip_accents.is_null() ? lowercase : strip_accents.get<bool>(), stage.value("clean_text", true),
          stage.value("handle_chinese_chars", true)};
}

Normalizer read_normalizer(const Json& stage) {
  const std::string type = text_of(stage, "type");
  if (type == "NFC") return unicode_normalizer(unicode::Form::nfc);
  if (type == "NFD") return unicode_normalizer(unicode::Form::nfd);
  if (type == "NFKC") return unicode_normalizer(unicode::Form::nfkc);
  if (type == "NFKD") return unicode_normalizer(unicode::Form::nfkd);
  if (type == "Lowercase") return lowercase_normalizer();
  if (type == "BertNormalizer") return bert_normalizer(read_bert_options(stage));
  if (type == "Prepend") return prepend_normalizer(inserted_text(stage, "prepend"));
  if (type == "Replace") return replace_normalizer(read_pattern(stage), inserted_text(stage, "content"));
  if (type == "Strip") return strip_normalizer(stage.value("strip_left", true), stage.value("strip_right", true));
  fail("the normalizer '{}' is not supported", printable(type));
}

void read_pre_tokenizer(const Json& stage, std::vector<PreTokenizer>& out) {
  const std::string type = text_of(stage, "type");
  if (type == "Split") {
    out.push_back(split_stage(read_pattern(stage), read_behavior(stage), stage.value("invert", false)));
  } else if (type == "ByteLevel") {
    out.push_back(byte_level_stage(stage.value("add_prefix_space", true), stage.value("use_regex", true)));
  } else if (type == "Metaspace") {
    out.push_back(metaspace_stage(space_marker(stage), read_prepend_scheme(stage), stage.value("split", true)));
  } else if (type == "Digits") {
    out.push_back(digits_stage(stage.value("individual_digits", false)));
  } else if (type == "Punctuation") {
    out.push_back(punctuation_stage(read_behavior(stage)));
  } else if (type == "Whitespace") {
    out.push_back(whitespace_stage());
  } else if (type == "WhitespaceSplit") {
    out.push_back(whitespace_split_stage());
  } else if (type == "BertPreTokenizer") {
    out.push_back(whitespace_split_stage());
    out.push_back(punctuation_stage(SplitBehavior::isolated));
  } else if (type == "CharDelimiterSplit") {
    out.push_back(split_stage(Pattern::literal(text_of(stage, "delimiter")), SplitBehavior::removed));
  } else {
    fail("the pre-tokenizer '{}' is not supported", printable(type));
  }
}

bool replaces_one_character(const Json& stage) { return is_one_character(stage.at("pattern").value("String", "")); }

Decoder read_decoder(const Json& declared) {
  // Without a decoder, tokens are joined with spaces.
  if (declared.is_null())
    return {{[](std::string& token) { token.insert(token.begin(), ' '); }}, LeadingSpace::one_dropped};

  if (member(declared, "type") == "WordPiece")
    return word_piece_decoder(declared.value("prefix", WordPiece().prefix), declared.value("cleanup", true));

  Decoder decoder;
  bool joined = false;  // once the tokens are one string, only stages that cannot tell may follow
  for (const Json* stage : stages_of(declared, "decoders")) {
    const std::string type = text_of(*stage, "type");
    if (type == "Fuse") {
      joined = true;
    } else if (type == "ByteLevel" && !joined) {
      decoder.steps.push_back(byte_level_decoder());
      joined = true;
    } else if (type == "ByteFallback" && !joined) {
      decoder.steps.push_back(byte_fallback_decoder());
    } else if (type == "Replace" && (!joined || replaces_one_character(*stage))) {
      decoder.steps.push_back(replace_decoder(read_pattern(*stage), inserted_text(*stage, "content")));
    } else if (type == "Metaspace" && !joined) {
      decoder.steps.push_back(replace_decoder(Pattern::literal(text_of(*stage, "replacement")), " "));
      if (read_prepend_scheme(*stage) != PrependScheme::never) {
        decoder.leading_space = LeadingSpace::dropped_from_first_token;
      }
    } else if (type == "Strip" && joined && stage->at("content") == " " && stage->at("start") <= 1 &&
               stage->at("stop") == 0) {
      if (stage->at("start") == 1) decoder.leading_space = LeadingSpace::one_dropped;
    } else {
      fail("the decoder '{}' is not supported as it is used here: {}", printable(type), printable(dump_json(*stage)));
    }
  }
  return decoder;
}

}  // namespace

Json parse_tokenizer_json(std::string_view text, BpeTables& tables) {
  Json document;
  DocumentBuilder builder(text, document, tables);
  Json::sax_parse(text.data(), text.data() + text.size(), &builder);
  return document;
}

TextPipeline read_pipeline(const Json& document) {
  TextPipeline pipeline;
  for (const Json* stage : stages_of(member(document, "normalizer"), "normalizers")) {
    pipeline.normalizers.push_back(read_normalizer(*stage));
  }
  size_t respellings = 0;
  for (const Json* stage : stages_of(member(document, "pre_tokenizer"), "pretokenizers")) {
    const bool respells = stage->at("type") == "ByteLevel" || stage->at("type") == "Metaspace";
    if (respells && ++respellings > kMaxRespellings)
      fail("it declares more than {} ByteLevel or Metaspace pre-tokenizers", kMaxRespellings);
    read_pre_tokenizer(*stage, pipeline.pre_tokenizers);
  }
  pipeline.decoder = read_decoder(member(document, "decoder"));
  pipeline.description =
      fmt::format("normalizer {}, pre-tokenizer {}", printable(dump_json(member(document, "normalizer")), 300),
                  printable(dump_json(member(document, "pre_tokenizer")), 500));
  return pipeline;
}

const Json& member(const Json& object, const char* key) {
  static const Json absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

}  // namespace caravan
