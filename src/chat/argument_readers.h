#pragma once

#include <string>
#include <utility>

#include "text/grammar/notation.h"

// Each turns arguments in a model's own notation into the rest of a JSON object whose brace is open, a byte at a time.

namespace caravan {

enum class ArgumentStep { inside, last_byte, malformed };

// From after <function=NAME> to the end of </function>. Only the schema tells the string "1" from the number.
class XmlArguments {
 public:
  explicit XmlArguments(PropertyTypes types = {}) : types_(std::move(types)) {}

  ArgumentStep push(char byte, std::string& json);

 private:
  enum class State { tag, key, after_key, before_value, string, other_value };

  ArgumentStep read_tag(char byte, std::string& json);
  void read_key(char byte, std::string& json);
  void read_value(char byte, std::string& json);

  PropertyTypes types_;
  State state_ = State::tag;
  std::string held_;
  unsigned value_types_ = 0;
  bool has_member_ = false;
  bool quoted_ = false;  // inside a string of a JSON value
  bool escaped_ = false;
};

// From after the opening brace to the closing one.
class GemmaArguments {
 public:
  ArgumentStep push(char byte, std::string& json);

 private:
  enum class State { before_item, key, before_colon, before_value, quote, string, word, after_value };

  // Each returns false if `byte` cannot come next.
  bool advance(char byte, std::string& json);
  bool start_item(char byte, std::string& json);
  bool start_value(char byte, std::string& json);
  bool end_value(char byte, std::string& json);

  State state_ = State::before_item;
  std::string closers_ = "}";  // of the open objects and arrays, the innermost last
  std::string held_;
  bool is_key_ = false;  // the string being read
  bool owes_comma_ = false;
};

}  // namespace caravan
