#include <algorithm>
#include <string>
#include <unordered_map>
#include <utility>

#include "base/encoding.h"
#include "base/error.h"
#include "text/bert_pipeline.h"
#include "text/gguf_pre_tokenizers.h"
#include "text/gguf_tokens.h"
#include "text/pipeline_comparison.h"
#include "text/space_marking.h"
#include "text/spelling.h"
#include "text/tokenizer_parts.h"

namespace caravan {
namespace {

[[noreturn]] void cannot_express(std::string_view what) {
  fail("GGUF cannot express this model's tokenizer: {}. Run the model from its folder instead", what);
}

class KeyWriter {
 public:
  KeyWriter(const Bpe& bpe, int rows) : bpe_(bpe), rows_(rows) {}

  Metadata take() { return std::move(keys_); }

  void write_pipeline(const TextPipeline& pipeline) {
    if (!write_space_marking(pipeline) && !write_byte_level(pipeline)) {
      cannot_express(fmt::format("none of its pipelines treats text as this one does: {}", pipeline.description));
    }
  }

  // After the tokens.
  void write_word_piece(const WordPiece& word_piece, const TextPipeline& pipeline, const SpecialTokens& special) {
    write_bert_pipeline(pipeline);
    if (!special.add_bos || !special.closing) cannot_express("it is WordPiece without a token at each end of a text");
    if (word_piece.prefix.empty() || word_piece.most_characters != WordPiece().most_characters)
      cannot_express("its continuing_subword_prefix is empty, or its max_input_chars_per_word is not 100");
    std::vector<std::string> tokens = *keys_.texts("tokenizer.ggml.tokens");
    const std::vector<int64_t>& types = *keys_.integers("tokenizer.ggml.token_type");
    for (size_t id = 0; id < tokens.size(); ++id) {
      if (static_cast<TokenType>(types[id]) == TokenType::normal)
        tokens[id] = to_gguf_word_piece(tokens[id], word_piece.prefix);
    }
    set("tokens", std::move(tokens));
    set_id("unknown", word_piece.unknown);
    set_id("cls", special.bos);
    set_id("seperator", special.closing);  // GGUF's spelling
  }

  void write_tokens(const std::vector<AddedToken>& added) {
    const Vocabulary& vocabulary = bpe_.vocabulary();
    std::vector<std::string> tokens(std::max(rows_, vocabulary.size()));
    std::vector<TokenType> types(tokens.size(), TokenType::unused);
    for (Token id = 0; id < vocabulary.size(); ++id) {
      tokens[id] = vocabulary[id];
      if (marks_spaces_ && fallback_byte(tokens[id])) {
        types[id] = TokenType::byte;
      } else if (!bpe_.is_withheld(id) && !only_scores_would_make(id)) {
        types[id] = marks_spaces_ && id == bpe_.options().unknown ? TokenType::unknown : TokenType::normal;
      }
    }
    std::unordered_map<std::string, Token> added_ids;
    std::vector<int64_t> flags;
    for (const AddedToken& token : added) {
      // Gemma 3's image token lies past its text model's rows.
      if (token.id >= std::ssize(tokens) || is_run_of_markers(token)) continue;
      // Other programs look for a user-defined token in the text as it is typed.
      tokens[token.id] = token.verbatim ? with_spaces(token.content) : token.content;
      types[token.id] = type_of(token);
      added_ids.emplace(tokens[token.id], token.id);
      if (token.id < rows_) append_flags(token, flags);
    }
    for (Token id = rows_; id < std::ssize(tokens); ++id) {
      if (types[id] != TokenType::normal || tokens[id].empty()) continue;
      fail("the tokenizer has {} tokens and the model only {} rows for them; the two do not belong together",
           vocabulary.size(), rows_);
    }
    tokens.resize(rows_);

    std::vector<int64_t> numbers(rows_);
    for (Token id = 0; id < rows_; ++id) {
      // llama.cpp stops at a spelling that occurs twice, so only the id that text gives keeps it.
      const auto found = added_ids.find(tokens[id]);
      if (tokens[id].empty() || (found != added_ids.end() ? found->second : vocabulary.find(tokens[id])) != id) {
        tokens[id] = fmt::format("[PAD{}]", id);
        if (vocabulary.find(tokens[id]) || added_ids.contains(tokens[id])) tokens[id] += "[PAD]";
        types[id] = TokenType::unused;
      }
      numbers[id] = static_cast<int64_t>(types[id]);
    }
    set("tokens", std::move(tokens));
    set("token_type", std::move(numbers));
    if (!flags.empty()) keys_.values[kTokenFlagsKey] = std::move(flags);
  }

  void write_special_ids(const SpecialTokens& special, const UnusedIds& unused) {
    set_id("bos", special.bos);
    // GGUF can only ask for its `eos` to close a text.
    const std::optional<Token> eos = special.closing ? special.closing : special.eos;
    set_id("eos", eos);
    if (special.closing) set("add_eos_token", true);
    set_id("unknown", unused.unknown ? unused.unknown : bpe_.options().unknown);
    set_id("padding", unused.padding);
    set("add_bos_token", special.add_bos);

    // Readers find the well-known ones by their text.
    const std::vector<std::string>& tokens = *keys_.texts("tokenizer.ggml.tokens");
    std::vector<Token> others;
    std::copy_if(special.end.begin(), special.end.end(), std::back_inserter(others),
                 [&](Token id) { return id < rows_ && id != eos && !is_well_known_end(tokens[id]); });
    if (!others.empty()) set_id("eot", others[0]);
    if (others.size() > 1) set_id("eom", others[1]);
    if (special.end.size() > 1)
      keys_.values[kEndTokensKey] = std::vector<int64_t>(special.end.begin(), special.end.end());
  }

 private:
  void set(std::string_view name, Metadata::Value value) {
    keys_.values[fmt::format("tokenizer.ggml.{}", name)] = std::move(value);
  }

  void set_id(std::string_view name, std::optional<Token> id) {
    if (id && *id < rows_) set(fmt::format("{}_token_id", name), int64_t{*id});
  }

  void match_ignore_merges(bool ignore_merges) const {
    if (ignore_merges == bpe_.options().ignore_merges) return;
    if (const std::optional<Token> id = bpe_.unreachable_token()) {
      cannot_express(fmt::format("its way of splitting text goes with ignore_merges = {}, which matters to '{}'",
                                 ignore_merges, printable(bpe_.vocabulary()[*id])));
    }
  }

  void write_bert_pipeline(const TextPipeline& pipeline) {
    for (const bool lowercase : {true, false}) {
      for (const bool strip_accents : {lowercase, !lowercase}) {
        if (!make_same_words(pipeline, bert_pipeline({lowercase, strip_accents}))) continue;
        set("model", std::string("bert"));
        set("normalizer.lowercase", lowercase);
        set("normalizer.strip_accents", strip_accents);
        return;
      }
    }
    cannot_express(fmt::format("its WordPiece pipeline treats text otherwise than this one: {}", pipeline.description));
  }

  bool write_byte_level(const TextPipeline& pipeline) {
    const std::optional<std::string_view> name = name_of_pipeline(pipeline, bpe_.options().ignore_merges);
    if (!name) return false;
    const NamedPipeline named = byte_level_pipeline(*name);
    match_ignore_merges(named.ignore_merges);
    set("model", std::string("gpt2"));
    set("pre", std::string(*name));
    set("merges", bpe_.merge_list());
    if (const bool nfc = composes_accents(pipeline); nfc != composes_accents(named.pipeline))
      set("normalizer.nfc", nfc);
    return true;
  }

  bool write_space_marking(const TextPipeline& pipeline) {
    using enum SpacePrefix;
    for (const SpacePrefix prefix : {none, every, every_if_missing, first_if_missing}) {
      if (!make_same_words(pipeline, space_marking_pipeline(prefix))) continue;
      if (!bpe_.options().byte_fallback) cannot_express("it marks spaces as SentencePiece does, without byte fallback");
      match_ignore_merges(false);
      marks_spaces_ = true;
      set("model", std::string("llama"));
      set("pre", std::string("default"));
      set("add_space_prefix", prefix != none);
      if (prefix == every_if_missing) set("metaspace.prepend_scheme", std::string("always"));
      if (prefix == first_if_missing) set("metaspace.prepend_scheme", std::string("first"));
      std::vector<double> scores = bpe_.scores();
      scores.resize(rows_, Bpe::kLowestScore);
      set("scores", std::move(scores));
      return true;
    }
    return false;
  }

  // Scores join any two neighbours that spell a token, where a list of merges may leave the token out.
  bool only_scores_would_make(Token id) const {
    if (!marks_spaces_ || id >= rows_ || (*keys_.reals("tokenizer.ggml.scores"))[id] != Bpe::kLowestScore) return false;
    const Vocabulary& vocabulary = bpe_.vocabulary();
    const std::string_view spelling = vocabulary[id];
    for (size_t size = 1; size < spelling.size(); ++size) {
      if (vocabulary.find(spelling.substr(0, size)) && vocabulary.find(spelling.substr(size))) return true;
    }
    return false;
  }

  // Gemma's tokenizer.json adds these, but they match no typed space: its merges make them.
  bool is_run_of_markers(const AddedToken& token) const {
    return marks_spaces_ && !token.special && !token.normalized && bpe_.vocabulary().find(token.content) == token.id &&
           token.content.starts_with(kSpaceMarker) &&
           with_spaces(token.content).find_first_not_of(' ') == std::string::npos;
  }

  TokenType type_of(const AddedToken& token) const {
    if (!token.special) return TokenType::user_defined;
    return marks_spaces_ && token.id == bpe_.options().unknown ? TokenType::unknown : TokenType::control;
  }

  void append_flags(const AddedToken& token, std::vector<int64_t>& flags) const {
    int64_t bits = 0;
    for (size_t bit = 0; bit < std::size(kTokenFlags); ++bit) bits |= int64_t{token.*kTokenFlags[bit]} << bit;
    // A first pair with no flags tells the reader not to assume Phi-3's.
    if (bits != 0 || (marks_spaces_ && flags.empty())) flags.insert(flags.end(), {token.id, bits});
  }

  const Bpe& bpe_;
  int rows_;
  bool marks_spaces_ = false;
  Metadata keys_;
};

}  // namespace

Metadata Tokenizer::gguf_keys(int vocabulary) const {
  KeyWriter writer(parts_->bpe, vocabulary);
  if (!parts_->word_piece) writer.write_pipeline(parts_->pipeline);
  writer.write_tokens(parts_->added);
  writer.write_special_ids(parts_->special, parts_->unused);
  if (parts_->word_piece) writer.write_word_piece(*parts_->word_piece, parts_->pipeline, parts_->special);
  return writer.take();
}

}  // namespace caravan
