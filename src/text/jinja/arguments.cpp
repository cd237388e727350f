#include "text/jinja/arguments.h"

#include <algorithm>

namespace caravan::jinja {
namespace {

std::string_view take_word(std::string_view& words) {
  const std::string_view word = words.substr(0, words.find(' '));
  words.remove_prefix(std::min(word.size() + 1, words.size()));
  return word;
}

}  // namespace

void Arguments::bind(std::string_view function, std::string_view parameters) {
  spend(2 + positional.size() + named.size());
  function_ = function;
  if (parameters == "*") return;
  parameters_ = parameters;
  const size_t count = parameters.empty() ? 0 : 1 + std::count(parameters.begin(), parameters.end(), ' ');
  if (positional.size() > count) fail("'{}' takes at most {} arguments", function, count);
  for (const Named& argument : named) {
    const size_t position = word_position(parameters, argument.name);
    if (position == SIZE_MAX) fail("'{}' has no parameter '{}'", function, argument.name);
    if (position < positional.size()) fail("'{}' is given '{}' twice", function, argument.name);
  }
}

const Value* Arguments::find(size_t index) const {
  if (index < positional.size()) return &positional[index];
  for (const Named& argument : named) {
    if (word_position(parameters_, argument.name) == index) return &argument.value;
  }
  return nullptr;
}

const Value& Arguments::required(size_t index) const {
  const Value* value = find(index);
  if (!value) fail("'{}' is missing argument {}", function_, index + 1);
  return *value;
}

const Value* Arguments::unless_none(size_t index) const {
  const Value* value = find(index);
  return value && !value->is(Kind::kNone) ? value : nullptr;
}

Value Arguments::value_or(size_t index, const Value& fallback) const {
  const Value* value = find(index);
  return value ? *value : fallback;
}

int64_t Arguments::integer_or(size_t index, int64_t fallback) const {
  const Value* value = unless_none(index);
  return value ? value->as_integer() : fallback;
}

bool Arguments::flag(size_t index) const {
  const Value* value = find(index);
  return value && value->truthy();
}

const Value* Arguments::find_named(std::string_view name) const {
  for (const Named& argument : named) {
    spend_on_bytes(name.size());
    if (argument.name == name) return &argument.value;
  }
  return nullptr;
}

Arguments Arguments::after(size_t count) const {
  Arguments rest;
  for (size_t i = count; i < positional.size(); ++i) rest.positional.push_back(positional[i]);
  rest.named = named;
  return rest;
}

Value Builtin::operator()(const Value& self, Arguments& arguments) const {
  arguments.bind(name, parameters);
  return body(self, arguments);
}

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
  for (const Builtin& builtin : table) {
    if (builtin.name == name) return &builtin;
  }
  return nullptr;
}

size_t word_position(std::string_view words, std::string_view word) {
  for (size_t position = 0; !words.empty(); ++position) {
    if (take_word(words) == word) return position;
  }
  return SIZE_MAX;
}

}  // namespace caravan::jinja
