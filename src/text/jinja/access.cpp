#include "text/jinja/access.h"

#include <algorithm>
#include <optional>

#include "text/jinja/builtins.h"
#include "text/jinja/loop.h"
#include "text/jinja/strings.h"
#include "text/jinja/text_builder.h"

namespace caravan::jinja {
namespace {

// Transformers' sandbox hides these.
bool changes_its_owner(const Value& owner, std::string_view name) {
  if (owner.is(Kind::kDict)) return is_one_of(name, "clear pop popitem setdefault update");
  return owner.is(Kind::kList) && is_one_of(name, "append clear extend insert pop remove reverse sort");
}

bool is_unsupported_method(const Value& owner, std::string_view name) {
  if (owner.is(Kind::kDict)) return name == "fromkeys";
  return owner.is(Kind::kString) &&
         is_one_of(name,
                   "casefold encode expandtabs format_map isidentifier isprintable istitle maketrans swapcase "
                   "translate");
}

std::optional<Value> python_attribute(const Value& owner, std::string_view name) {
  if (owner.is(Kind::kLoop)) return Loop::attribute(owner, name);
  if (owner.is(Kind::kNamespace)) {
    if (const Value* value = owner.entries().find(name)) return *value;
  }
  if (const Builtin* method = find_method(owner, name)) {
    return Value::function([owner, method](Arguments& arguments) { return (*method)(owner, arguments); },
                           owner.depth());
  }
  if (changes_its_owner(owner, name)) {
    return Value::undefined(fmt::format("the method '{}' is not allowed: it changes {}", name, owner.type_name()));
  }
  if (is_unsupported_method(owner, name)) {
    return Value::function(
        [method = std::string(name)](Arguments&) -> Value { fail("the method '{}' is not supported", method); });
  }
  return std::nullopt;
}

Value missing_attribute(const Value& owner, std::string_view name) {
  return Value::undefined(fmt::format("{} has no attribute '{}'", owner.type_name(), name.substr(0, 100)));
}

Value character_range(const Value& string, size_t begin, size_t end) {
  return Value::string(substring(string.text(), byte_offset(string, begin), byte_offset(string, end)),
                       string.is_safe());
}

}  // namespace

Value get_attribute(const Value& owner, std::string_view name) {
  owner.require_defined();
  if (std::optional<Value> attribute = python_attribute(owner, name)) return *attribute;
  const Value* item = owner.is(Kind::kDict) ? owner.entries().find(name) : nullptr;
  return item ? *item : missing_attribute(owner, name);
}

Value get_item(const Value& owner, const Value& key) {
  owner.require_defined();
  if (owner.is(Kind::kDict)) {
    if (const Value* item = owner.entries().find(key)) return *item;
  }
  if (key.is(Kind::kString)) return get_attribute(owner, key.bytes());
  if (!key.is_integral()) return Value::undefined(fmt::format("{} has no such item", owner.type_name()));
  if (owner.is_indexable() || owner.is(Kind::kString)) {
    const auto length = static_cast<int64_t>(owner.length());
    const int64_t index = key.as_integer() + (key.as_integer() < 0 ? length : 0);
    if (index >= 0 && index < length) {
      return owner.is_indexable() ? owner.items()[index] : character_range(owner, index, index + 1);
    }
  }
  return Value::undefined(fmt::format("{} has no item {}", owner.type_name(), key.as_integer()));
}

Value get_slice(const Value& owner, const Value& start, const Value& stop, const Value& step) {
  if (!owner.is_indexable() && !owner.is(Kind::kString)) owner.fail_expected("a string or a list to slice");
  const auto length = static_cast<int64_t>(owner.length());
  const int64_t stride = step.is(Kind::kNone) ? 1 : std::clamp(step.as_integer(), -length - 1, length + 1);
  if (stride == 0) fail("a slice's step cannot be zero");
  const int64_t low = stride > 0 ? 0 : -1;
  const int64_t high = length + low;
  const auto resolve = [&](const Value& bound, int64_t absent) {
    if (bound.is(Kind::kNone)) return absent;
    return std::clamp(bound.as_integer() + (bound.as_integer() < 0 ? length : 0), low, high);
  };
  const int64_t first = resolve(start, stride > 0 ? low : high);
  const int64_t last = resolve(stop, stride > 0 ? high : low);
  if (owner.is(Kind::kString) && stride == 1) return character_range(owner, first, last);

  const Elements elements(owner);
  std::vector<Value> items;
  for (int64_t i = first; stride > 0 ? i < last : i > last; i += stride) items.push_back(elements.all()[i]);
  if (owner.is_indexable()) return Value::sequence(owner.kind(), std::move(items));
  TextBuilder text;
  for (const Value& character : items) text.append(character.text());
  return Value::string(text.take(), owner.is_safe());
}

size_t clamp_bound(int64_t bound, size_t length) {
  const auto size = static_cast<int64_t>(length);
  return std::clamp<int64_t>(bound < 0 ? bound + size : bound, 0, size);
}

}  // namespace caravan::jinja
