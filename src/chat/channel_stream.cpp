#include "chat/channel_stream.h"

#include "chat/call_stream.h"
#include "chat/text_streams.h"

namespace caravan {

void ChannelStream::push(std::string_view text, Delta& delta) {
  if (text.empty()) return;
  if (place_ == Place::header) {
    header_ += text;
    if (may_be_header()) return;
    place_ = Place::answer;
    return push(std::exchange(header_, {}), delta);
  }
  if (place_ == Place::arguments) {
    delta.calls.push_back({calls_ - 1, {.arguments = std::string(text)}});
    return;
  }
  const bool is_reasoning = place_ == Place::reasoning;
  std::string& out = is_reasoning ? delta.reasoning : delta.text;
  const bool follows_text = std::exchange(is_reasoning ? has_reasoning_ : has_content_, true);
  if (std::exchange(is_message_empty_, false) && follows_text) out += '\n';
  out += text;
}

void ChannelStream::push_tag(std::string_view tag, Delta& delta) {
  const bool is_header = place_ == Place::header;
  if (tag == kStartTag || tag == kEndTag || (tag == kChannelTag && !is_header)) {
    place_ = Place::header;
    header_.clear();
    has_channel_ = false;
    is_message_empty_ = true;
  }
  if (tag == kChannelTag) has_channel_ = true;
  if (place_ != Place::header || tag == kStartTag || tag == kEndTag) return;
  header_ += ' ';
  if (tag == kMessageTag) return start_message(delta);
  header_ += tag;
}

// A model that writes no header at all has still answered.
bool ChannelStream::may_be_header() const {
  if (has_channel_) return true;
  std::string_view rest = trimmed(header_);
  if (rest.starts_with(kAssistant)) rest = trimmed(rest.substr(kAssistant.size()));
  return kAssistant.starts_with(rest) || kRecipient.starts_with(rest.substr(0, kRecipient.find('=') + 1));
}

void ChannelStream::start_message(Delta& delta) {
  const std::string header = std::exchange(header_, {});
  const auto has = [&](std::string_view part) { return header.find(part) != std::string::npos; };
  std::string name;
  for (const std::string& tool : tools_) {
    if (tool.size() > name.size() && has(std::string(kRecipient) + tool + ' ')) name = tool;
  }
  if (!name.empty()) {
    place_ = Place::arguments;
    delta.calls.push_back({calls_++, {.id = make_call_id({}), .name = name}});
    return;
  }
  // Models sometimes name two channels, and mean the last.
  const std::string_view channel =
      has_channel_ ? trimmed(std::string_view(header).substr(header.rfind(kChannelTag) + kChannelTag.size())) : "";
  // What is sent to a tool that was not offered, such as the browser of its training, is not meant for the user.
  if (channel.starts_with("analysis") || (has("to=") && !has("to=assistant"))) {
    place_ = Place::reasoning;
  } else {
    place_ = channel.starts_with("commentary") ? Place::preamble : Place::answer;
  }
}

}  // namespace caravan
