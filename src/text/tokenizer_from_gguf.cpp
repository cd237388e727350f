#include <algorithm>
#include <set>
#include <string>
#include <utility>

#include "base/encoding.h"
#include "base/error.h"
#include "base/log.h"
#include "text/bert_pipeline.h"
#include "text/gguf_pre_tokenizers.h"
#include "text/gguf_tokens.h"
#include "text/space_marking.h"
#include "text/spelling.h"
#include "text/tokenizer_parts.h"

namespace caravan {
namespace {

template <class List>
const List& required(const List* list, std::string_view key) {
  if (list == nullptr) fail("the GGUF file has no {}; convert the model again with its tokenizer", key);
  return *list;
}

Vocabulary read_vocabulary(const Metadata& metadata) {
  StringList spellings;
  for (const std::string& token : required(metadata.texts("tokenizer.ggml.tokens"), "tokenizer.ggml.tokens")) {
    spellings.push_back(token);
  }
  return Vocabulary(std::move(spellings));
}

void read_merges(const Metadata& metadata, Bpe& bpe) {
  const auto& merges = required(metadata.texts("tokenizer.ggml.merges"), "tokenizer.ggml.merges");
  bpe.reserve_merges(merges.size());
  for (const std::string& merge : merges) bpe.add_merge(merge);
}

TokenizerSpec byte_level_spec(const Metadata& metadata) {
  const std::optional<std::string> name = metadata.text("tokenizer.ggml.pre");
  if (!name) {
    log_info("This GGUF file does not name its pre-tokenizer, so answers may be worse. A newer conversion would.");
  }
  NamedPipeline named =
      byte_level_pipeline(name.value_or("default"), metadata.boolean("tokenizer.ggml.normalizer.nfc"));
  TokenizerSpec spec{Bpe(read_vocabulary(metadata), {.ignore_merges = named.ignore_merges}), std::move(named.pipeline)};
  read_merges(metadata, spec.bpe);
  spec.added_are_plain = true;
  spec.add_bos = named.add_bos;
  return spec;
}

SpacePrefix read_space_prefix(const Metadata& metadata, bool by_score) {
  // No Gemma has the prefix, though not all of its files say so.
  const bool usual = by_score && !metadata.text("general.architecture").value_or("").starts_with("gemma");
  if (!metadata.boolean("tokenizer.ggml.add_space_prefix").value_or(usual)) return SpacePrefix::none;
  const std::optional<std::string> scheme = metadata.text("tokenizer.ggml.metaspace.prepend_scheme");
  if (!scheme) return SpacePrefix::every;
  if (*scheme == "always") return SpacePrefix::every_if_missing;
  if (*scheme == "first") return SpacePrefix::first_if_missing;
  if (*scheme == "never") return SpacePrefix::none;
  fail("the prepend scheme '{}' (tokenizer.ggml.metaspace.prepend_scheme) is not supported", printable(*scheme));
}

// SentencePiece's spelling. `by_score` is its own way to rank merges; otherwise the file lists them.
TokenizerSpec sentencepiece_spec(const Metadata& metadata, bool by_score) {
  Vocabulary vocabulary = read_vocabulary(metadata);
  BpeOptions options{.byte_fallback = true, .fuse_unknown = true, .unknown = vocabulary.find("<unk>")};
  TokenizerSpec spec{Bpe(std::move(vocabulary), options)};
  if (by_score) {
    spec.bpe.rank_by_score(required(metadata.reals("tokenizer.ggml.scores"), "tokenizer.ggml.scores"));
    spec.bos = 1;
    spec.eos = 2;
  } else {
    read_merges(metadata, spec.bpe);
  }
  spec.add_bos = true;

  spec.pipeline = space_marking_pipeline(read_space_prefix(metadata, by_score));
  return spec;
}

// Converters name BERT's tokens in two ways, or not at all, and fill the second way from configs that may be wrong.
Token bert_token(const Metadata& metadata, const TokenizerSpec& spec, std::string_view role, std::string_view spelling,
                 std::string_view other_role) {
  const auto key = [](std::string_view name) { return fmt::format("tokenizer.ggml.{}_token_id", name); };
  const Vocabulary& vocabulary = spec.bpe.vocabulary();
  std::optional<int64_t> id = metadata.integer(key(role));
  if (!id) id = vocabulary.find(spelling);
  if (!id) id = metadata.integer(key(other_role));
  if (!id || *id < 0 || *id >= vocabulary.size()) fail("the GGUF file has no {} token ({})", spelling, key(role));
  return static_cast<Token>(*id);
}

TokenizerSpec word_piece_spec(const Metadata& metadata) {
  const std::vector<std::string>& tokens = required(metadata.texts("tokenizer.ggml.tokens"), "tokenizer.ggml.tokens");
  const std::vector<int64_t>* types = metadata.integers("tokenizer.ggml.token_type");
  StringList spellings;
  for (size_t id = 0; id < tokens.size(); ++id) {
    const bool is_added =
        types != nullptr && id < types->size() && static_cast<TokenType>((*types)[id]) != TokenType::normal;
    const bool is_plain = is_added && !tokens[id].starts_with(kSpaceMarker);
    spellings.push_back(is_plain ? tokens[id] : from_gguf_word_piece(tokens[id]));
  }
  const bool lowercase = metadata.boolean("tokenizer.ggml.normalizer.lowercase").value_or(true);
  const bool strip_accents = metadata.boolean("tokenizer.ggml.normalizer.strip_accents").value_or(lowercase);
  TokenizerSpec spec{Bpe(Vocabulary(std::move(spellings)), {}), bert_pipeline({lowercase, strip_accents})};
  spec.word_piece = WordPiece{bert_token(metadata, spec, "unknown", "[UNK]", "unknown")};
  return spec;
}

// Ollama's files of it say "llama", and hold each token's id in place of its score.
bool is_gemma4(const Metadata& metadata) {
  return metadata.text("tokenizer.ggml.model") == "gemma4" ||
         (metadata.text("tokenizer.ggml.pre") == "gemma4" && metadata.values.contains("tokenizer.ggml.merges"));
}

TokenizerSpec model_spec(const Metadata& metadata) {
  const std::optional<std::string> model = metadata.text("tokenizer.ggml.model");
  if (!model) fail("the GGUF file has no tokenizer.ggml.model; convert the model again with its tokenizer");
  if (*model == "bert") return word_piece_spec(metadata);
  if (*model == "gpt2") return byte_level_spec(metadata);
  if (*model == "llama" || *model == "gemma4") return sentencepiece_spec(metadata, !is_gemma4(metadata));
  fail("the tokenizer model '{}' (tokenizer.ggml.model) is not supported; gpt2, llama, gemma4 and bert are",
       printable(*model));
}

void read_special_ids(const Metadata& metadata, TokenizerSpec& spec) {
  if (const auto id = metadata.integer("tokenizer.ggml.bos_token_id")) spec.bos = id;
  if (const auto id = metadata.integer("tokenizer.ggml.eos_token_id")) spec.eos = id;
  for (const char* key : {"tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id"}) {
    if (const auto id = metadata.integer(key)) spec.end.push_back(*id);
  }
  if (const auto* ids = metadata.integers(kEndTokensKey)) spec.end.insert(spec.end.end(), ids->begin(), ids->end());
  // Early files of Gemma 4 deny that it needs one.
  spec.add_bos = is_gemma4(metadata) || metadata.boolean("tokenizer.ggml.add_bos_token").value_or(spec.add_bos);
  if (metadata.boolean("tokenizer.ggml.add_eos_token").value_or(false)) spec.closing = spec.eos;
  if (!spec.word_piece) return;
  spec.add_bos = true;
  spec.bos = bert_token(metadata, spec, "cls", "[CLS]", "bos");
  spec.closing = bert_token(metadata, spec, "seperator", "[SEP]", "eos");  // GGUF's spelling
}

void read_added_tokens(const Metadata& metadata, TokenizerSpec& spec) {
  const Vocabulary& vocabulary = spec.bpe.vocabulary();
  const std::vector<int64_t>* types = metadata.integers("tokenizer.ggml.token_type");
  if (types != nullptr && std::ssize(*types) != vocabulary.size()) {
    fail("tokenizer.ggml.token_type has {} entries for {} tokens; the file is damaged", types->size(),
         vocabulary.size());
  }
  const std::set<int64_t> named_ends(spec.end.begin(), spec.end.end());
  for (Token id = 0; id < vocabulary.size(); ++id) {
    using enum TokenType;
    const TokenType type = types != nullptr ? static_cast<TokenType>((*types)[id]) : normal;
    if (type == unused || type == byte) {
      spec.bpe.withhold(id);
      continue;
    }
    AddedToken token{.id = id, .special = type == control || type == unknown};
    const bool named = id == spec.bos || id == spec.eos || named_ends.contains(id);
    const bool ends = is_well_known_end(vocabulary[id]);
    if (!token.special && type != user_defined && !named && !ends) continue;
    token.content = vocabulary[id];
    // Some converters leave as ordinary ones the tokens that the file itself names, or that end a turn.
    if (ends || (named && is_structure(token))) token.special = true;
    if (token.special || type == user_defined) spec.added.push_back(std::move(token));
  }
}

// `added` is in order of id.
void read_token_flags(const Metadata& metadata, std::vector<AddedToken>& added) {
  const std::vector<int64_t>* pairs = metadata.integers(kTokenFlagsKey);
  if (pairs == nullptr) {
    // Phi-3 is the family whose prompts depend on the flags, which other converters leave out.
    if (metadata.text("general.architecture") != "phi3" || metadata.text("tokenizer.ggml.model") != "llama") return;
    for (AddedToken& token : added) {
      token.rstrip = token.content != "<unk>" && token.content != "<s>" && token.content != "<|endoftext|>";
    }
    return;
  }
  for (size_t at = 0; at + 1 < pairs->size(); at += 2) {
    const auto token = std::ranges::lower_bound(added, (*pairs)[at], {}, &AddedToken::id);
    if (token == added.end() || token->id != (*pairs)[at]) continue;
    for (size_t bit = 0; bit < std::size(kTokenFlags); ++bit)
      (*token).*kTokenFlags[bit] = ((*pairs)[at + 1] >> bit & 1) != 0;
  }
  for (AddedToken& token : added) {
    if (token.verbatim) token.content = with_markers(token.content);
  }
}

}  // namespace

Tokenizer Tokenizer::from_gguf(const Metadata& metadata) {
  TokenizerSpec spec = model_spec(metadata);
  read_special_ids(metadata, spec);
  read_added_tokens(metadata, spec);
  read_token_flags(metadata, spec.added);
  return Tokenizer(std::make_shared<const Parts>(std::move(spec)));
}

}  // namespace caravan
