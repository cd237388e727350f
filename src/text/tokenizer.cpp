#include "text/tokenizer.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "text/tokenizer_limits.h"
#include "text/tokenizer_parts.h"
#include "text/unicode.h"

namespace caravan {
namespace {

int token_count(const TokenizerSpec& spec) {
  int count = spec.bpe.vocabulary().size();
  for (const AddedToken& token : spec.added) count = std::max(count, token.id + 1);
  check_highest_id(count - 1, spec.bpe.vocabulary().size() + spec.added.size());
  return count;
}

StringList decode_each_token(const TokenizerSpec& spec) {
  const Vocabulary& vocabulary = spec.bpe.vocabulary();
  std::vector<const AddedToken*> added(token_count(spec));
  for (const AddedToken& token : spec.added) added[token.id] = &token;

  StringList pieces;
  std::string piece;
  for (Token id = 0; id < static_cast<Token>(added.size()); ++id) {
    const AddedToken* token = added[id];
    const std::string_view spelling = id < vocabulary.size() ? vocabulary[id] : "";
    piece = token != nullptr ? std::string_view(token->content) : spelling;
    if (token != nullptr && token->normalized && !token->verbatim) {
      // It stands for the text that it matches, which may start with a space marker.
      Passage matched{piece, std::vector<bool>(piece.size())};
      normalize(spec.pipeline.normalizers, matched);
      piece = matched.text;
    }
    if (!piece.empty() && (token == nullptr || !spec.added_are_plain)) {
      const size_t given = piece.size();
      for (const Decoder::Step& step : spec.pipeline.decoder.steps) {
        step(piece);
        check_growth("decoders", given, piece.size());
      }
    }
    // An added "café" only looks like byte-level spelling.
    if (token != nullptr && spelling.empty() && unicode::valid_prefix(piece) < piece.size()) piece = token->content;
    pieces.push_back(piece);
  }
  pieces.shrink_to_fit();
  return pieces;
}

SpecialTokens gather_special_tokens(const TokenizerSpec& spec) {
  const int count = token_count(spec);
  const auto checked = [count](std::optional<int64_t> id) -> std::optional<Token> {
    if (!id) return std::nullopt;
    if (*id >= 0 && *id < count) return static_cast<Token>(*id);
    // Files write -1, or its unsigned form, for "none".
    log_detail("The model names special token {}, which is not among its {} tokens.", *id, count);
    return std::nullopt;
  };
  SpecialTokens special{checked(spec.bos), checked(spec.eos)};
  special.add_bos = spec.add_bos && special.bos.has_value();
  special.closing = checked(spec.closing);

  if (special.eos) special.end.push_back(*special.eos);
  for (const int64_t id : spec.end) {
    if (const std::optional<Token> token = checked(id)) special.end.push_back(*token);
  }
  const auto has = [&](std::string_view content) {
    return std::ranges::any_of(spec.added, [&](const AddedToken& token) { return token.content == content; });
  };
  const bool has_turns = has("<turn|>");
  const bool has_return = has("<|return|>");
  std::vector<bool> ends_only_a_message(count);
  for (const AddedToken& token : spec.added) {
    // Gemma 4 waits for a tool's result by opening it.
    if (is_well_known_end(token.content) || (token.content == "<|tool_response>" && has_turns))
      special.end.push_back(token.id);
    // Where <|return|> ends a reply, <|end|> only ends one of its messages, whatever a converter has made of it.
    if (token.content == "<|end|>" && has_return) ends_only_a_message[token.id] = true;
  }
  std::erase_if(special.end, [&](Token id) { return ends_only_a_message[id]; });
  std::sort(special.end.begin(), special.end.end());
  special.end.erase(std::unique(special.end.begin(), special.end.end()), special.end.end());
  return special;
}

Passage to_passage(const MarkedText& marked) {
  Passage passage{marked.text, std::vector<bool>(marked.text.size()), true};
  for (const ByteRange range : marked.supplied) {
    for (size_t at = range.begin; at < std::min(range.end, marked.text.size()); ++at) passage.supplied[at] = true;
  }
  return passage;
}

}  // namespace

Tokenizer::Parts::Parts(TokenizerSpec spec)
    : original_tokens(spec.added, false, spec.pipeline.normalizers),
      normalized_tokens(spec.added, true, spec.pipeline.normalizers),
      pieces(decode_each_token(spec)),
      control(pieces.size()),
      special(gather_special_tokens(spec)),
      bpe(std::move(spec.bpe)),
      word_piece(std::move(spec.word_piece)),
      pipeline(std::move(spec.pipeline)),
      added(std::move(spec.added)),
      unused(spec.unused) {
  for (const AddedToken& token : added) {
    control[token.id] = token.special;
    if (is_structure(token)) bpe.withhold(token.id);
  }
}

Tokenizer::Tokenizer(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

std::vector<Token> Tokenizer::encode(const MarkedText& text) const {
  if (text.text.size() > kMaxTextBytes) {
    fail("the text has {} bytes and the tokenizer takes {} MiB at most; send it in parts", text.text.size(),
         kMaxTextBytes >> 20);
  }
  std::vector<Token> ids;
  Bpe::Scratch scratch;
  const std::function<void(Token)> add_token = [&](Token id) { ids.push_back(id); };
  const WordSink add_word = [&](Word word) {
    if (parts_->word_piece) return parts_->word_piece->encode(parts_->bpe, word.text, ids);
    parts_->bpe.encode(word.text, scratch, ids);
  };

  const Passage whole = to_passage(text);
  parts_->original_tokens.split(whole, add_token, [&](ByteRange original) {
    Passage passage = whole.slice(original);
    normalize(parts_->pipeline.normalizers, passage);
    parts_->normalized_tokens.split(passage, add_token, [&](ByteRange range) {
      const Word word{std::string_view(passage.text).substr(range.begin, range.end - range.begin),
                      passage.at_start && range.begin == 0};
      pre_tokenize(parts_->pipeline.pre_tokenizers, word, add_word);
    });
  });
  return ids;
}

std::string Tokenizer::decode(std::span<const Token> ids) const {
  const LeadingSpace leading_space = parts_->pipeline.decoder.leading_space;
  std::string text;
  for (size_t i = 0; i < ids.size(); ++i) {
    text += piece(ids[i]);
    if (i == 0 && leading_space == LeadingSpace::dropped_from_first_token) std::erase(text, ' ');
  }
  if (leading_space == LeadingSpace::one_dropped && text.starts_with(' ')) text.erase(0, 1);
  return text;
}

std::string_view Tokenizer::piece(Token id) const { return id >= 0 && id < size() ? parts_->pieces[id] : ""; }

bool Tokenizer::strips_leading_space() const { return parts_->pipeline.decoder.leading_space != LeadingSpace::kept; }

bool Tokenizer::is_control(Token id) const { return id >= 0 && id < size() && parts_->control[id]; }

int Tokenizer::size() const { return static_cast<int>(parts_->pieces.size()); }

const SpecialTokens& Tokenizer::special() const { return parts_->special; }

}  // namespace caravan
