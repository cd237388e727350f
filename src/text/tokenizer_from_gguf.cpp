#include <algorithm>
#include <string>
#include <utility>

#include "base/encoding.h"
#include "base/error.h"
#include "base/log.h"
#include "text/gguf_pre_tokenizers.h"
#include "text/spelling.h"
#include "text/tokenizer_parts.h"

namespace caravan {
namespace {

// The values of tokenizer.ggml.token_type.
enum TokenType : int64_t { normal = 1, unknown = 2, control = 3, user_defined = 4, unused = 5, byte = 6 };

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
  NamedPipeline named = byte_level_pipeline(name.value_or("default"));
  TokenizerSpec spec{Bpe(read_vocabulary(metadata), {.ignore_merges = named.ignore_merges}), std::move(named.pipeline)};
  read_merges(metadata, spec.bpe);
  spec.added_are_plain = true;
  spec.add_bos = named.add_bos;
  return spec;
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

  const std::string marker(kSpaceMarker);
  TextPipeline& pipeline = spec.pipeline;
  if (metadata.boolean("tokenizer.ggml.add_space_prefix").value_or(by_score)) {
    pipeline.normalizers.push_back(prepend_normalizer(marker));
    pipeline.decoder.leading_space = LeadingSpace::one_dropped;
  }
  pipeline.normalizers.push_back(replace_normalizer(Pattern::literal(" "), marker));
  pipeline.decoder.steps = {replace_decoder(Pattern::literal(marker), " "), byte_fallback_decoder()};
  return spec;
}

TokenizerSpec model_spec(const Metadata& metadata) {
  const std::optional<std::string> model = metadata.text("tokenizer.ggml.model");
  if (!model) fail("the GGUF file has no tokenizer.ggml.model; convert the model again with its tokenizer");
  if (*model == "gpt2") return byte_level_spec(metadata);
  if (*model == "llama" || *model == "gemma4") return sentencepiece_spec(metadata, *model == "llama");
  fail("the tokenizer model '{}' (tokenizer.ggml.model) is not supported; gpt2, llama and gemma4 are",
       printable(*model));
}

void read_special_ids(const Metadata& metadata, TokenizerSpec& spec) {
  if (const auto id = metadata.integer("tokenizer.ggml.bos_token_id")) spec.bos = id;
  if (const auto id = metadata.integer("tokenizer.ggml.eos_token_id")) spec.eos = id;
  for (const char* key : {"tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id"}) {
    if (const auto id = metadata.integer(key)) spec.end.push_back(*id);
  }
  spec.add_bos = metadata.boolean("tokenizer.ggml.add_bos_token").value_or(spec.add_bos);
}

// GGUF has no place for the flags of added tokens. Phi-3 is the family whose prompts depend on them.
bool swallows_following_space(const Metadata& metadata, std::string_view token) {
  return metadata.text("general.architecture") == "phi3" && metadata.text("tokenizer.ggml.model") == "llama" &&
         token != "<unk>" && token != "<s>" && token != "<|endoftext|>";
}

void read_added_tokens(const Metadata& metadata, TokenizerSpec& spec) {
  const Vocabulary& vocabulary = spec.bpe.vocabulary();
  const std::vector<int64_t>* types = metadata.integers("tokenizer.ggml.token_type");
  if (types != nullptr && std::ssize(*types) != vocabulary.size()) {
    fail("tokenizer.ggml.token_type has {} entries for {} tokens; the file is damaged", types->size(),
         vocabulary.size());
  }
  for (Token id = 0; id < vocabulary.size(); ++id) {
    const int64_t type = types != nullptr ? (*types)[id] : normal;
    if (type == unused || type == byte) {
      spec.bpe.withhold(id);
      continue;
    }
    AddedToken token{.id = id, .special = type == control || type == unknown};
    const bool named = id == spec.bos || id == spec.eos || std::count(spec.end.begin(), spec.end.end(), id) > 0;
    if (!token.special && type != user_defined && !named) continue;
    token.content = vocabulary[id];
    // Some converters leave the tokens that the file itself names as ordinary ones.
    if (named && is_structure(token)) token.special = true;
    if (!token.special && type != user_defined) continue;
    token.rstrip = swallows_following_space(metadata, token.content);
    spec.added.push_back(std::move(token));
  }
}

}  // namespace

Tokenizer Tokenizer::from_gguf(const Metadata& metadata) {
  TokenizerSpec spec = model_spec(metadata);
  read_special_ids(metadata, spec);
  read_added_tokens(metadata, spec);
  return Tokenizer(std::make_shared<const Parts>(std::move(spec)));
}

}  // namespace caravan
