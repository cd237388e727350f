#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "chat/argument_readers.h"
#include "chat/call_syntax.h"
#include "chat/request.h"

namespace caravan {

// Not seeded by the request: clients keep the calls of several replies in one table.
std::string make_call_id(const CallSyntax& syntax);

// Finds the end of one JSON value, without checking it.
class ValueScanner {
 public:
  enum class Step { inside, last_byte, past_end };

  Step push(char byte);

 private:
  int depth_ = 0;
  bool quoted_ = false;
  bool escaped_ = false;
};

// Parts tool calls from content, a byte at a time, so that the cuts between tokens do not matter. Text is held back
// until it names an offered tool and that tool's arguments begin; if it never does, it is content after all.
class CallStream {
 public:
  using Piece = std::variant<std::string, CallDelta>;

  explicit CallStream(CallRules rules) : rules_(std::move(rules)) {}

  // `text` is whole characters, and so is each piece.
  std::vector<Piece> push(std::string_view text, bool last);
  bool is_tag(std::string_view text) const;
  // What follows the tag, once the text is surely meant as a call, and until it is too long to be the start of one.
  // A tag in the middle of a line may only be mentioned, unless `is_deliberate`.
  std::optional<std::string_view> opening(bool is_deliberate) const;
  bool has_whole_call() const { return whole_calls_ > 0; }

 private:
  enum class State {
    content,
    tag,
    after_tag,
    bare_name,  // and the id, up to the tag of the arguments
    before_call,
    before_key,
    key,
    before_colon,
    before_value,
    value,
    arguments,
    after_value,
    after_call,  // in a list
    head,        // the name and what is around it, in a notation other than JSON
    other_arguments,
  };

  // Each returns false if `byte` cannot go on with a call.
  bool advance(char byte);
  bool read_tag();
  bool read_bare_name();
  bool read_key(char byte);
  bool start_value(char byte);
  bool read_value(char byte);
  bool read_arguments(char byte);
  bool read_head(char byte);
  bool read_other_arguments(char byte);
  bool start_call(char byte);
  bool end_call();

  void take(char byte);
  void read_content(char byte);
  bool may_open() const { return !rules_.only_first || !has_content_; }
  bool is_offered(std::string_view name) const;
  bool is_arguments_key() const { return key_ == "arguments" || key_ == "parameters"; }
  void announce();
  void add_arguments(std::string_view text);
  void add_content(std::string_view text);
  void give_up();

  CallRules rules_;
  State state_ = State::content;
  std::vector<Piece> pieces_;
  std::string space_;  // held, since it goes if only calls follow
  std::string held_;   // what becomes content if this is no call
  std::string body_;   // the first bytes after the tag
  bool has_content_ = false;
  bool follows_call_ = false;  // with no content since
  bool starts_line_ = false;
  bool is_tagged_ = false;
  bool in_list_ = false;
  int calls_ = 0;
  int whole_calls_ = 0;

  // Of the call being read.
  ValueScanner scanner_;
  std::variant<XmlArguments, GemmaArguments> reader_;
  std::string head_;
  std::string key_;
  std::string value_;
  std::string name_;
  std::optional<std::string> early_arguments_;  // that cannot be streamed: they come before the name, or in a string
  bool is_announced_ = false;
};

}  // namespace caravan
