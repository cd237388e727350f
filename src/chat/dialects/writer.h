#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chat/dialects/errors.h"
#include "chat/dialects/json_text.h"
#include "chat/preparer.h"

namespace caravan::dialects {

// One piece of a stream.
struct Frame {
  std::string name;  // in the dialects that name their events
  JsonText value;
};

// So far.
struct Usage {
  size_t prompt = 0;  // tokens, with the cached ones; a prompt counts once for all its choices
  size_t cached = 0;
  size_t generated = 0;
  size_t reasoning = 0;  // of the generated ones
};

struct Circumstances {
  std::string model;
  std::optional<Tokenizer> tokenizer;  // empty if no model was needed
  bool streams = false;
  int choices = 1;
  double load_seconds = 0;
};

// Turns the events of one job into its answer: frames if it streams, and otherwise one body.
class Writer {
 public:
  virtual ~Writer() = default;

  void open(Circumstances circumstances, std::span<const PreparedRequest> requests);
  // `event.sequence` is its request's index. Throws if the answer cannot be given.
  void take(const Event& event);
  // After the last event. Returns the body, which a stream does not need.
  virtual JsonText finish() = 0;
  // Nothing has been sent for a while. Adds a frame that changes nothing, if the dialect has one.
  virtual void keep_alive() {}
  // Ends a stream early.
  virtual void abort(const Problem& problem) { emit(error_body(Dialect::openai, problem)); }
  std::vector<Frame> take_frames() { return std::exchange(frames_, {}); }
  // The memory that the answer's vectors will take at the peak, for a model of that width.
  virtual uint64_t vector_bytes(size_t /*width*/) const { return 0; }
  // How many log-probabilities have been gathered, and not sent as they came.
  size_t held_scores() const { return held_scores_; }

 protected:
  virtual bool keeps_scores() const { return !given_.streams; }
  virtual void on_open(std::span<const PreparedRequest> /*requests*/) {}
  virtual void on_event(const Event& event) = 0;

  // Does nothing unless the job streams.
  void emit(JsonText value, std::string_view name = {});
  const Circumstances& given() const { return given_; }
  const Usage& usage() const { return usage_; }
  // The token with its log-probability, uncertainty and alternatives, in the form that OpenAI and Ollama share.
  JsonText score_entry(const TokenScore& score) const;

 private:
  Circumstances given_;
  Usage usage_;
  size_t held_scores_ = 0;
  std::vector<Frame> frames_;
};

// Null if none was asked for, and for an end token, which is no part of the reply.
const TokenScore* shown_score(const Event& event);
// JSON has no infinity.
float finite_logprob(float logprob);
bool is_cut_off(const Reply& reply);
// In OpenAI's words.
const char* finish_reason(const Reply& reply);

uint64_t random_bits();
std::string random_id(std::string_view prefix);
int64_t seconds_since_1970();
// "2026-01-31T23:59:59Z"
std::string timestamp(int64_t seconds);

// For dialects whose reply is a list of blocks, each opened, extended and closed before the next.
class BlockWriter : public Writer {
 protected:
  enum class Kind { reasoning, text, call };

  struct Block {
    Kind kind;
    size_t index = 0;
    std::string text;  // a call's arguments
    std::string call_id;
    std::string call_name;
    JsonText scores = array();
  };

  virtual void open_block(const Block& block) = 0;
  virtual void extend_block(const Block& block, const std::string& piece, const JsonText& scores) = 0;
  virtual void close_block(const Block& block) = 0;

  const std::vector<Block>& blocks() const { return blocks_; }
  // Empty until the last event.
  const std::optional<Reply>& reply() const { return reply_; }

 private:
  bool keeps_scores() const final { return true; }
  void on_event(const Event& event) final;
  void start(Block block);
  void add(Kind kind, const std::string& piece);

  std::vector<Block> blocks_;
  std::vector<JsonText> unsent_scores_;  // of tokens whose text is held back
  std::optional<Reply> reply_;
};

}  // namespace caravan::dialects
