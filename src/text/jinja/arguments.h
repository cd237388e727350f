#pragma once

#include <span>

#include "text/jinja/value.h"

namespace caravan::jinja {

// The arguments of one call.
class Arguments {
 public:
  struct Named {
    std::string name;
    Value value;
  };

  std::vector<Value> positional;
  std::vector<Named> named;

  // Matches the arguments to `parameters`, names separated by spaces, or throws. "*" accepts anything.
  void bind(std::string_view function, std::string_view parameters);

  // These read bound arguments, by the parameter's position.
  const Value& required(size_t index) const;
  const Value* find(size_t index) const;
  const Value* unless_none(size_t index) const;
  Value value_or(size_t index, const Value& fallback) const;
  int64_t integer_or(size_t index, int64_t fallback) const;
  bool flag(size_t index) const;

  const Value* find_named(std::string_view name) const;
  // Without the first `count` positional arguments.
  Arguments after(size_t count) const;

 private:
  std::string_view function_;
  std::string_view parameters_;
};

// A filter, test or method. `self` is the value that it is applied to.
struct Builtin {
  std::string_view name;
  std::string_view parameters;
  Value (*body)(const Value& self, const Arguments& arguments);

  Value operator()(const Value& self, Arguments& arguments) const;
};

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name);

// The position of `word` among `words`, which are separated by spaces; SIZE_MAX if it is absent.
size_t word_position(std::string_view words, std::string_view word);
inline bool is_one_of(std::string_view word, std::string_view words) { return word_position(words, word) != SIZE_MAX; }

}  // namespace caravan::jinja
