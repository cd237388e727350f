#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chat/call_stream.h"
#include "chat/channel_stream.h"
#include "chat/prompt.h"
#include "chat/request.h"
#include "chat/text_streams.h"
#include "text/tokenizer.h"

namespace caravan {

// What a reply may hold beside reasoning and text.
struct ReplyExtras {
  CallRules calls;  // with no names, nothing is a call
  bool is_wrapped = false;
  std::vector<Token> end_tokens;  // beside the tokenizer's
  ReasoningTags reasoning_tags;
};

// Turns one reply's tokens into reasoning, text and tool calls, as they come.
class ReplyDecoder {
 public:
  ReplyDecoder(Tokenizer tokenizer, ReplyStart start, std::vector<std::string> stops, ReplyExtras extras = {});

  // `last` ends the reply, and releases what was held back.
  Delta push(Token token, bool last);
  // Ends the reply without another token.
  Delta flush();
  // Whether a stop string was met. Nothing comes after it.
  bool stopped() const { return stops_.stopped(); }
  // The one that was met; empty if none.
  const std::string& stop_string() const { return stops_.met(); }

  // For constraints, which follow a reply with a decoder of their own.
  const Tokenizer& tokenizer() const { return tokenizer_; }
  bool will_strip_space() const { return strip_space_; }
  bool is_end(Token token) const;
  ReasoningStream::Phase phase() const { return reasoning_ ? reasoning_->phase() : ReasoningStream::Phase::content; }
  std::string_view rest_of_reasoning_close() const { return reasoning_ ? reasoning_->rest_of_close() : ""; }
  const ReasoningTags& reasoning_tags() const { return reasoning_tags_; }
  const CallStream& calls() const { return calls_; }
  ChannelStream::Place channel() const { return channels_ ? channels_->place() : ChannelStream::Place::answer; }

 private:
  std::string_view visible_bytes(Token token) const;
  Delta filter(std::string_view bytes, bool last);
  Delta filter_channels(ChannelStream& channels, Token token, bool last);

  Tokenizer tokenizer_;
  std::vector<Token> end_tokens_;
  bool strip_space_;
  bool reads_calls_;
  ReasoningTags reasoning_tags_;
  Utf8Stream characters_;
  std::optional<ChannelStream> channels_;  // in place of the next three
  std::optional<ReasoningStream> reasoning_;
  std::optional<ResponseStream> response_;
  CallStream calls_;
  StopStream stops_;
};

}  // namespace caravan
