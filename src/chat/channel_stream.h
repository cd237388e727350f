#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chat/request.h"

namespace caravan {

// The tokens of harmony, gpt-oss's format. A reply is several messages, each of which is
// <|start|>assistant<|channel|>NAME<|message|>TEXT<|end|>, and the prompt ends inside the first one's header.
inline constexpr std::string_view kStartTag = "<|start|>";
inline constexpr std::string_view kChannelTag = "<|channel|>";
inline constexpr std::string_view kConstrainTag = "<|constrain|>";
inline constexpr std::string_view kMessageTag = "<|message|>";
inline constexpr std::string_view kEndTag = "<|end|>";
inline constexpr std::string_view kChannelTags[] = {kStartTag, kChannelTag, kConstrainTag, kMessageTag, kEndTag};
inline constexpr std::string_view kAssistant = "assistant";
inline constexpr std::string_view kRecipient = "to=functions.";

// Sorts a reply's messages into reasoning, content and calls. Only a token is a tag: text that spells one is text.
class ChannelStream {
 public:
  enum class Place { header, reasoning, preamble, answer, arguments };

  explicit ChannelStream(std::vector<std::string> tools) : tools_(std::move(tools)) {}

  // Both add to `delta`.
  void push(std::string_view text, Delta& delta);
  void push_tag(std::string_view tag, Delta& delta);
  Place place() const { return place_; }

 private:
  bool may_be_header() const;
  void start_message(Delta& delta);

  std::vector<std::string> tools_;
  Place place_ = Place::header;
  std::string header_;  // with a space before each tag
  bool has_channel_ = false;
  bool has_reasoning_ = false;
  bool has_content_ = false;
  bool is_message_empty_ = true;
  int calls_ = 0;
};

}  // namespace caravan
