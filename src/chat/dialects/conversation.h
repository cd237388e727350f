#pragma once

#include <deque>
#include <string>
#include <vector>

#include "chat/dialects/job.h"

// Messages and tools of any dialect, brought into OpenAI's form.
namespace caravan::dialects {

// Throws if the part's type is an image, audio or a file.
void refuse_media(const Field& part);
// A string, or the text parts of an array on lines of their own. Empty if absent.
std::string read_text(const Field& content);
// The same for a tool's result, with a note in place of what is not text. The client would send such a result again
// with every later turn, so a refusal would end the conversation.
std::string read_result(const Field& content, Job& job);

class Turns {
 public:
  // Of any role but the assistant's and a tool's.
  void add(std::string_view role, const std::string& text);
  // These three extend the assistant's turn, or start one.
  void add_reasoning(const std::string& text);
  void add_reply(const std::string& text);
  // `arguments` is an object, or a string that holds one. Without an id, the call gets one.
  void add_call(std::string id, const std::string& name, const JsonText& arguments);
  // Without an id, it answers the oldest open call, of the tool `name` if that is given.
  void add_result(std::string id, const std::string& text, std::string name = {});
  // What the assistant says next is another turn.
  void end_reply();

  bool empty() const { return messages_.empty() && !is_replying_; }
  // With `may_continue`, a last turn of the assistant's is the start of the reply.
  Chat finish(bool may_continue);

 private:
  struct OpenCall {
    std::string id;
    std::string name;
  };

  JsonText messages_ = array();
  bool is_replying_ = false;
  std::string reasoning_;
  std::string text_;
  JsonText calls_ = array();
  std::deque<OpenCall> open_calls_;  // those of the latest turn with calls that have no result
  int unnamed_calls_ = 0;
};

struct Tool {
  std::string name;
  JsonText definition;
};

// An array of {"type": "function", "function": ...}, kept as they are.
std::vector<Tool> read_nested_tools(const Field& tools);
// An array whose tools hold their name and, under `schema_key`, their schema. Those whose type is not `own_type` would
// run on the provider's side, and are left out with a warning.
std::vector<Tool> read_flat_tools(const Field& tools, std::string_view own_type, std::string_view schema_key, Job& job);
// Throws if `choice`, which has been read into `chat`, asks for what is not among the tools.
void offer_tools(const std::vector<Tool>& tools, const Field& choice, Chat& chat);
// The same, for OpenAI's `tool_choice` and `parallel_tool_calls`.
void offer_openai_tools(std::vector<Tool> tools, const Field& body, Chat& chat);

}  // namespace caravan::dialects
