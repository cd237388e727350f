#include "chat/reply_constraint.h"

#include <algorithm>
#include <list>
#include <map>
#include <utility>

#include "base/error.h"
#include "chat/tools.h"

namespace caravan {
namespace {

using Phase = ReasoningStream::Phase;

// Models leave a blank line after their reasoning, and write worse without it.
constexpr int kMaxBreaksAfterReasoning = 2;

void forbid(std::span<float> logits, Token token) {
  if (token < std::ssize(logits)) logits[token] = kForbidden;
}

void allow_only_ends(std::span<float> logits, const ReplyDecoder& decoder) {
  for (Token token = 0; token < std::ssize(logits); ++token) {
    if (!decoder.is_end(token)) logits[token] = kForbidden;
  }
}

Grammar reasoning_opener(const Tokenizer& tokenizer, const ReasoningTags& tags) {
  const std::optional<Token> other = find_token(tokenizer, kOtherReasoningOpen);
  const std::string_view tag = other && tokenizer.is_control(*other) ? kOtherReasoningOpen : tags.open_token();
  const std::string_view word = tags.open.substr(tags.open_token().size());
  return Grammar::from_gbnf(fmt::format(R"(root ::= {} "{}" [ \n]*)", tag_rule(tokenizer, tag), word));
}

class WholeReply final : public Constraint {
 public:
  WholeReply(ReplyDecoder decoder, ReplyGrammars grammars, std::shared_ptr<const TokenIndex> tokens)
      : decoder_(std::move(decoder)), grammars_(std::move(grammars)), tokens_(std::move(tokens)) {
    start_matchers();
    if (grammars_.may_think && decoder_.phase() == Phase::undecided) {
      matchers_.emplace_back(reasoning_opener(decoder_.tokenizer(), decoder_.reasoning_tags()), tokens_, place());
    }
  }

  void mask(std::span<float> logits) override {
    if (decoder_.phase() == Phase::reasoning) return mask_reasoning(logits);
    if (matchers_.size() == 1 && !may_break_line()) return matchers_.front().mask(logits, kForbidden);
    // Only for a reply's first tokens, until one matcher is left.
    const std::vector<float> given(logits.begin(), logits.end());
    std::ranges::fill(logits, kForbidden);
    std::vector<float> masked;
    for (Matcher& matcher : matchers_) {
      masked = given;
      matcher.mask(masked, kForbidden);
      std::ranges::transform(logits, masked, logits.begin(), [](float a, float b) { return std::max(a, b); });
    }
    if (!may_break_line()) return;
    for (Token token = 0; token < std::ssize(logits); ++token) {
      if (is_line_break(token)) logits[token] = given[token];
    }
  }

  void accept(Token token) override {
    const bool was_reasoning = decoder_.phase() == Phase::reasoning;
    const bool is_gap = may_break_line() && is_line_break(token);
    decoder_.push(token, false);
    if (was_reasoning || decoder_.is_end(token)) return;
    if (decoder_.phase() == Phase::reasoning) return start_matchers();
    breaks_ = is_gap ? breaks_ + 1 : kMaxBreaksAfterReasoning;
    if (is_gap) return;
    matchers_.remove_if([&](Matcher& matcher) { return !matcher.accept(token); });
    if (matchers_.empty()) fail("no token of this model can go on with the reply as its schema or grammar demands");
  }

  size_t bytes() const override {
    size_t total = 0;
    for (const Matcher& matcher : matchers_) total += matcher.bytes();
    return total;
  }

 private:
  TextPlace place() const {
    return decoder_.will_strip_space() && decoder_.phase() != Phase::reasoning ? TextPlace::start : TextPlace::middle;
  }

  void start_matchers() {
    matchers_.clear();
    breaks_ = 0;
    if (grammars_.content && !matchers_.emplace_back(*grammars_.content, tokens_, place()).accept(grammars_.written)) {
      fail("the message that is to be continued does not fit the schema or grammar");
    }
    if (grammars_.calls && (!grammars_.content || grammars_.written.empty())) {
      matchers_.emplace_back(*grammars_.calls, tokens_, place());
    }
  }

  bool may_break_line() const {
    return decoder_.phase() == Phase::after_reasoning && breaks_ < kMaxBreaksAfterReasoning;
  }

  bool is_line_break(Token token) const {
    const std::string_view piece = decoder_.tokenizer().piece(token);
    return piece == "\n" || piece == "\n\n";
  }

  // The reply must not end here, and the token that closes the reasoning must not bring content of its own.
  void mask_reasoning(std::span<float> logits) const {
    for (const Token end : decoder_.tokenizer().special().end) forbid(logits, end);
    const std::string_view rest = decoder_.rest_of_reasoning_close();
    if (rest == decoder_.reasoning_tags().close) return;
    for (Token token = 0; token < std::ssize(logits); ++token) {
      const std::string_view piece = decoder_.tokenizer().piece(token);
      if (piece.starts_with(rest) && piece.find_first_not_of(kWhiteSpace, rest.size()) != std::string_view::npos) {
        logits[token] = kForbidden;
      }
    }
  }

  ReplyDecoder decoder_;
  ReplyGrammars grammars_;
  std::shared_ptr<const TokenIndex> tokens_;
  std::list<Matcher> matchers_;  // that the content fits so far
  int breaks_ = 0;
};

class OpenedCalls final : public Constraint {
 public:
  OpenedCalls(ReplyDecoder decoder, Matcher matcher, bool is_parallel)
      : decoder_(std::move(decoder)), matcher_(std::move(matcher)), is_parallel_(is_parallel) {}

  bool is_active() const override { return is_following_ || must_end(); }

  void mask(std::span<float> logits) override {
    if (is_following_) return matcher_.mask(logits, kForbidden);
    allow_only_ends(logits, decoder_);
  }

  void accept(Token token) override {
    if (is_following_) {
      matcher_.accept(token);
      return;
    }
    decoder_.push(token, false);
    const std::optional<std::string_view> body = decoder_.calls().opening(decoder_.tokenizer().is_control(token));
    is_following_ = body && !must_end() && matcher_.accept(*body);
  }

  size_t bytes() const override { return matcher_.bytes(); }

 private:
  // A call can open in a way that the grammar does not have, and still be read.
  bool must_end() const { return !is_parallel_ && decoder_.calls().has_whole_call(); }

  ReplyDecoder decoder_;
  Matcher matcher_;
  bool is_parallel_;
  bool is_following_ = false;
};

class ChannelReply final : public Constraint {
 public:
  ChannelReply(ReplyDecoder decoder, ChannelGrammars grammars, std::shared_ptr<const TokenIndex> tokens)
      : decoder_(std::move(decoder)), grammars_(std::move(grammars)), tokens_(std::move(tokens)) {
    for (const std::string_view tag : kChannelTags) {
      if (const std::optional<Token> token = find_token(decoder_.tokenizer(), tag)) tags_[tag] = *token;
    }
    start_header(kStartTag).accept(kAssistant);
  }

  bool is_active() const override { return matcher_ || has_answered_ || grammars_.is_bound; }

  void mask(std::span<float> logits) override {
    if (has_answered_) return allow_only_ends(logits, decoder_);
    if (!matcher_) {
      for (const Token end : decoder_.tokenizer().special().end) forbid(logits, end);
      return;
    }
    matcher_->mask(logits, kForbidden);
    // Where the tags are not control tokens, a string could hold one.
    if (decoder_.channel() == Place::header) return;
    for (const auto& [tag, token] : tags_) forbid(logits, token);
  }

  void accept(Token token) override {
    const Place before = decoder_.channel();
    if (matcher_) matcher_->accept(token);
    decoder_.push(token, false);
    const Place place = decoder_.channel();
    if (place == before || place == Place::arguments) return;
    matcher_.reset();
    if (before == Place::answer) {
      has_answered_ = true;
    } else if (place == Place::header) {
      start_header(decoder_.tokenizer().piece(token));
    } else if (place == Place::answer && grammars_.content) {
      matcher_.emplace(*grammars_.content, tokens_);
    }
  }

  // This counts a matcher's grammar twice.
  size_t bytes() const override {
    return grammars_.header.bytes() + (grammars_.content ? grammars_.content->bytes() : 0) +
           (matcher_ ? matcher_->bytes() : 0);
  }

 private:
  using Place = ChannelStream::Place;

  // After `tag`, which a model may write without those that should come before it.
  Matcher& start_header(std::string_view tag) {
    Matcher& matcher = matcher_.emplace(grammars_.header, tokens_);
    if (tag != kEndTag) matcher.accept(tags_.at(kStartTag));
    if (tag == kChannelTag && matcher.accept(kAssistant)) matcher.accept(tags_.at(kChannelTag));
    return matcher;
  }

  ReplyDecoder decoder_;
  ChannelGrammars grammars_;
  std::shared_ptr<const TokenIndex> tokens_;
  std::map<std::string_view, Token> tags_;
  std::optional<Matcher> matcher_;
  bool has_answered_ = false;
};

class WithoutToken final : public Constraint {
 public:
  explicit WithoutToken(Token token) : token_(token) {}

  void mask(std::span<float> logits) override { forbid(logits, token_); }
  void accept(Token /*token*/) override {}

 private:
  Token token_;
};

}  // namespace

std::shared_ptr<Constraint> constrain_reply(ReplyDecoder decoder, const ReplyGrammars& grammars,
                                            const std::shared_ptr<const TokenIndex>& tokens) {
  return std::make_shared<WholeReply>(std::move(decoder), grammars, tokens);
}

std::shared_ptr<Constraint> constrain_calls(ReplyDecoder decoder, Matcher opened_calls, bool is_parallel) {
  return std::make_shared<OpenedCalls>(std::move(decoder), std::move(opened_calls), is_parallel);
}

std::shared_ptr<Constraint> constrain_channels(ReplyDecoder decoder, ChannelGrammars grammars,
                                               std::shared_ptr<const TokenIndex> tokens) {
  return std::make_shared<ChannelReply>(std::move(decoder), std::move(grammars), std::move(tokens));
}

std::shared_ptr<Constraint> forbid_token(Token token) { return std::make_shared<WithoutToken>(token); }

}  // namespace caravan
