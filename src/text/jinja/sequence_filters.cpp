// The filters of lists and dicts.

#include <algorithm>

#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"
#include "text/jinja/text_builder.h"

namespace caravan::jinja {
namespace {

Value generator(std::vector<Value> items) { return Value::sequence(Kind::kGenerator, std::move(items)); }

Value split_at(const Value& text, std::string_view separator) {
  const Value needle = Value::own(separator);
  return split(text.text(), &needle, -1, Side::kLeft);
}

// Follows an `attribute` argument, such as 'function.name' or '0', from `item`. Either pointer may be null.
Value follow(Value item, const Value* path, const Value* fallback = nullptr) {
  spend(1);
  if (!path) return item;
  for (const Value& part : Elements(path->is(Kind::kString) ? split_at(*path, ".") : Value::list({*path}))) {
    const bool is_index = part.is(Kind::kString) && part.truthy() && part.length() < 18 &&
                          part.bytes().find_first_not_of("0123456789") == kNotFound;
    item = get_item(item, is_index ? Value::integer(std::stoll(part.bytes())) : part);
    if (fallback && item.is(Kind::kUndefined)) item = *fallback;
  }
  return item;
}

Value comparison_key(const Value& item, const Value* path, bool case_sensitive) {
  const Value key = follow(item, path);
  return !case_sensitive && key.is(Kind::kString) ? Value::string(change_case(key.text(), Case::kLower)) : key;
}

Value length(const Value& self, const Arguments& /*arguments*/) {
  return Value::integer(static_cast<int64_t>(self.length()));
}

Value to_list(const Value& self, const Arguments& /*arguments*/) { return Value::list(Elements(self).all()); }

Value item_at(const Value& self, int64_t index) {
  return get_item(self.is(Kind::kString) || self.is_indexable() ? self : Value::list(Elements(self).all()),
                  Value::integer(index));
}

Value first_item(const Value& self, const Arguments& /*arguments*/) {
  return item_at(self.is(Kind::kGenerator) ? self.consume(1) : self, 0);
}

Value last_item(const Value& self, const Arguments& /*arguments*/) { return item_at(self, -1); }

Value reversed(const Value& self, const Arguments& /*arguments*/) {
  if (self.is(Kind::kString)) return get_slice(self, {}, {}, Value::integer(-1));
  std::vector<Value> items = Elements(self).all();
  std::reverse(items.begin(), items.end());
  return Value::sequence(self.is(Kind::kGenerator) ? Kind::kList : Kind::kGenerator, std::move(items));
}

Value join(const Value& self, const Arguments& arguments) {
  const Value separator = to_string(arguments.value_or(0, Value::own("")));
  TextBuilder out;
  bool first = true;
  for (const Value& item : Elements(self)) {
    if (!std::exchange(first, false)) out.append(separator.text());
    out.append(to_string(follow(item, arguments.unless_none(1))).text());
  }
  return Value::string(out.take());
}

std::vector<Value> pairs(const Value& dict) {
  std::vector<Value> items;
  for (const auto& [key, value] : dict.entries()) items.push_back(Value::pair(key, value));
  return items;
}

Value dict_items(const Value& self, const Arguments& /*arguments*/) {
  return generator(self.is(Kind::kUndefined) ? std::vector<Value>() : pairs(self));
}

Value sort_dict(const Value& self, const Arguments& arguments) {
  const std::string by = arguments.value_or(1, Value::own("key")).bytes();
  if (by != "key" && by != "value") fail("'dictsort' sorts by 'key' or 'value'");
  const std::vector<Value> items = pairs(self);
  std::vector<Value> keys;
  keys.reserve(items.size());
  for (const Value& item : items) {
    keys.push_back(comparison_key(item.items()[by == "key" ? 0 : 1], nullptr, arguments.flag(0)));
  }
  return Value::list(sorted(items, keys, arguments.flag(2)));
}

Value sort_items(const Value& self, const Arguments& arguments) {
  const Value attribute = arguments.value_or(2, {});
  const Elements paths(attribute.is(Kind::kString) ? split_at(attribute, ",") : Value::list({attribute}));
  const Elements items(self);
  std::vector<Value> keys;
  for (const Value& item : items) {
    std::vector<Value> key;
    for (const Value& path : paths) {
      key.push_back(comparison_key(item, path.is(Kind::kNone) ? nullptr : &path, arguments.flag(1)));
    }
    keys.push_back(Value::list(std::move(key)));
  }
  return Value::list(sorted(items.all(), keys, arguments.flag(0)));
}

Value unique_items(const Value& self, const Arguments& arguments) {
  const auto seen = Dict::make();
  std::vector<Value> items;
  for (const Value& item : Elements(self)) {
    seen->set(comparison_key(item, arguments.unless_none(1), arguments.flag(0)), {});
    if (seen->size() > items.size()) items.push_back(item);
  }
  return generator(std::move(items));
}

template <bool greatest>
Value extreme(const Value& self, const Arguments& arguments) {
  Value best = Value::undefined("an empty list has no least or greatest item");
  std::optional<Value> best_key;
  for (const Value& item : Elements(self)) {
    const Value key = comparison_key(item, arguments.unless_none(1), arguments.flag(0));
    if (best_key && !(greatest ? less(*best_key, key) : less(key, *best_key))) continue;
    best = item;
    best_key = key;
  }
  return best;
}

Value sum(const Value& self, const Arguments& arguments) {
  Value total = arguments.value_or(1, Value::integer(0));
  for (const Value& item : Elements(self)) total = calculate("+", total, follow(item, arguments.unless_none(0)));
  return total;
}

Value map_items(const Value& self, const Arguments& arguments) {
  if (!self.truthy()) return generator({});
  const Value* path = arguments.positional.empty() ? arguments.find_named("attribute") : nullptr;
  const Value* fallback = arguments.find_named("default");
  if (fallback && fallback->is(Kind::kNone)) fallback = nullptr;
  Arguments rest = arguments.after(1);
  // A string's characters are strings, so only the number of arguments bounds how often `map` can apply itself.
  if (rest.positional.size() > 8) fail("'map' with over 8 arguments for its filter is not supported");
  std::vector<Value> items;
  for (const Value& item : Elements(self)) {
    items.push_back(path ? follow(item, path, fallback) : apply_filter(arguments.required(0).bytes(), item, rest));
  }
  return generator(std::move(items));
}

Value keep_matching(const Value& self, const Arguments& arguments, bool by_attribute, bool wanted) {
  if (!self.truthy()) return generator({});
  const Value* path = by_attribute ? &arguments.required(0) : nullptr;
  const size_t test_position = by_attribute ? 1 : 0;
  const Value* test = arguments.find(test_position);
  Arguments rest = arguments.after(test_position + 1);
  std::vector<Value> items;
  for (const Value& item : Elements(self)) {
    const Value subject = follow(item, path);
    if ((test ? apply_test(test->bytes(), subject, rest) : subject.truthy()) == wanted) items.push_back(item);
  }
  return generator(std::move(items));
}

template <bool wanted>
Value by_item(const Value& self, const Arguments& arguments) {
  return keep_matching(self, arguments, false, wanted);
}

template <bool wanted>
Value by_attribute(const Value& self, const Arguments& arguments) {
  return keep_matching(self, arguments, true, wanted);
}

constexpr Builtin kSequenceFilters[] = {
    {"count", "", length},
    {"dictsort", "case_sensitive by reverse", sort_dict},
    {"first", "", first_item},
    {"items", "", dict_items},
    {"join", "d attribute", join},
    {"last", "", last_item},
    {"length", "", length},
    {"list", "", to_list},
    {"map", "*", map_items},
    {"max", "case_sensitive attribute", extreme<true>},
    {"min", "case_sensitive attribute", extreme<false>},
    {"reject", "*", by_item<false>},
    {"rejectattr", "*", by_attribute<false>},
    {"reverse", "", reversed},
    {"select", "*", by_item<true>},
    {"selectattr", "*", by_attribute<true>},
    {"sort", "reverse case_sensitive attribute", sort_items},
    {"sum", "attribute start", sum},
    {"unique", "case_sensitive attribute", unique_items},
};

}  // namespace

const Builtin* find_sequence_filter(std::string_view name) { return find_builtin(kSequenceFilters, name); }

}  // namespace caravan::jinja
