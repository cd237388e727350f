#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chat/request.h"

// Filters for a reply as it is written. Each holds back what the next bytes could change, so that its output is the
// same however the input is cut; `last` ends the input and releases what is held.

namespace caravan {

inline constexpr std::string_view kReasoningOpen = "<think>";
inline constexpr std::string_view kReasoningClose = "</think>";
// Mistral's, as control tokens.
inline constexpr std::string_view kOtherReasoningOpen = "[THINK]";
inline constexpr std::string_view kOtherReasoningClose = "[/THINK]";
inline constexpr std::string_view kWhiteSpace = " \t\r\n";

struct ReasoningTags {
  // The part of `open` that may be one token.
  std::string_view open_token() const { return open.substr(0, open.find('>') + 1); }

  std::string_view open = kReasoningOpen;
  std::string_view close = kReasoningClose;
  std::string_view call_open;  // if not empty, closes the reasoning too, and stays
};
inline constexpr ReasoningTags kGemmaReasoning = {"<|channel>thought", "<channel|>", "<|tool_call>"};

std::string_view trimmed(std::string_view text);
// The length of the longest end of `text` that could still grow into `target`.
size_t partial_match(std::string_view text, std::string_view target);

// Bytes in, whole characters out. Each invalid run becomes U+FFFD, as in Python's and Rust's lossy decoding.
class Utf8Stream {
 public:
  std::string push(std::string_view bytes, bool last);

 private:
  std::string held_;
};

// Passes text up to the first stop string to be completed.
class StopStream {
 public:
  explicit StopStream(std::vector<std::string> stops) : stops_(std::move(stops)) {}

  std::string push(std::string_view text, bool last);
  bool stopped() const { return !met_.empty(); }
  const std::string& met() const { return met_; }

 private:
  std::vector<std::string> stops_;
  std::string held_;
  std::string met_;
};

// Parts a leading block of reasoning from the content, and drops its tags and the white space around them.
class ReasoningStream {
 public:
  enum class Phase { undecided, reasoning, after_reasoning, content };

  explicit ReasoningStream(bool opened, ReasoningTags tags = {}) : opened_(opened), tags_(tags) {}

  Delta push(std::string_view text, bool last);
  // Whether `text` is a tag that would open or close the reasoning here.
  bool awaits(std::string_view text) const;
  Phase phase() const;
  // What must still be written to close the reasoning.
  std::string_view rest_of_close() const;

 private:
  enum class State { start, before_reasoning, reasoning, before_content, content };

  void read_start(bool last);
  std::string read_reasoning(bool last);
  void skip_white_space(State next);

  bool opened_;
  ReasoningTags tags_;
  State state_ = State::start;
  std::string held_;
};

// Drops the <response> tags that Granite 3 puts around the content after its reasoning.
class ResponseStream {
 public:
  std::string push(std::string_view text, bool last);

 private:
  enum class State { start, inside, outside };

  State state_ = State::start;
  std::string held_;
};

}  // namespace caravan
