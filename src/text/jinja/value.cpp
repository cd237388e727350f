#include "text/jinja/value.h"

#include <algorithm>
#include <array>
#include <bit>

#include "text/jinja/operators.h"
#include "text/jinja/strings.h"
#include "text/jinja/unicode.h"

namespace caravan::jinja {
namespace {

// A rough size for an object's header and its allocations.
constexpr size_t kObjectBytes = 128;

struct String : Object {
  MarkedText text;
  size_t length = 0;
  bool safe = false;
};

struct Sequence : Object {
  std::vector<Value> items;
  size_t consumed = 0;  // of a generator
};

struct Function : Object {
  std::function<Value(Arguments&)> body;
};

void deepen(Object& container, int inner_depth) {
  check_depth(inner_depth + 1, kMaxValueDepth, "lists and dicts");
  container.depth = std::max(container.depth, inner_depth + 1);
}

const String& as_string(const Object* object) { return *static_cast<const String*>(object); }

}  // namespace

Value::Value() = default;
Value::Value(Kind kind, std::shared_ptr<Object> object) : kind_(kind), object_(std::move(object)) {}
Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(const Value& other) = default;
Value& Value::operator=(Value&& other) noexcept = default;
Value::~Value() = default;

Value Value::undefined(std::string reason) {
  Value result = string({std::move(reason), {}});
  result.kind_ = Kind::kUndefined;
  return result;
}

Value Value::boolean(bool value) {
  Value result = integer(value ? 1 : 0);
  result.kind_ = Kind::kBoolean;
  return result;
}

Value Value::integer(int64_t value) {
  Value result(Kind::kInteger, nullptr);
  result.bits_ = value;
  return result;
}

Value Value::real(double value) {
  Value result(Kind::kReal, nullptr);
  result.bits_ = std::bit_cast<int64_t>(value);
  return result;
}

Value Value::large_integer(uint64_t value) {
  Value result = real(static_cast<double>(value));
  result.object_ = own(std::to_string(value)).object_;
  return result;
}

Value Value::own(std::string_view text) { return string({std::string(text), {}}); }

Value Value::supplied(std::string_view text) {
  return text.empty() ? own(text) : string({std::string(text), {{0, text.size()}}});
}

Value Value::string(MarkedText text, bool safe) {
  spend(2);
  auto object = std::make_shared<String>();
  object->memory.grow(kObjectBytes + text.text.size() + text.supplied.size() * sizeof(ByteRange));
  object->length = count_characters(text.text);
  object->text = std::move(text);
  object->safe = safe;
  return {Kind::kString, std::move(object)};
}

Value Value::sequence(Kind kind, std::vector<Value> items) {
  spend(2 + items.size());
  auto object = std::make_shared<Sequence>();
  object->memory.grow(kObjectBytes + items.size() * sizeof(Value));
  for (const Value& item : items) deepen(*object, item.depth());
  object->items = std::move(items);
  return {kind, std::move(object)};
}

Value Value::list(std::vector<Value> items) { return sequence(Kind::kList, std::move(items)); }

Value Value::pair(const Value& first, const Value& second) { return sequence(Kind::kTuple, {first, second}); }

Value Value::dict(std::shared_ptr<Dict> entries) {
  for (const auto& [key, value] : *entries) deepen(*entries, std::max(key.depth(), value.depth()));
  return {Kind::kDict, std::move(entries)};
}

Value Value::function(std::function<Value(Arguments&)> body, int depth) {
  spend(2);
  auto object = std::make_shared<Function>();
  object->memory.grow(kObjectBytes);
  deepen(*object, depth);
  object->body = std::move(body);
  return {Kind::kFunction, std::move(object)};
}

bool Value::is_safe() const { return is(Kind::kString) && as_string(object()).safe; }

bool Value::truthy() const {
  if (is(Kind::kUndefined) || is(Kind::kNone)) return false;
  if (is_number()) return as_real() != 0;
  if (is(Kind::kGenerator) || is(Kind::kNamespace) || is(Kind::kLoop) || is(Kind::kFunction)) return true;
  return length() > 0;
}

const char* Value::type_name() const {
  static constexpr std::array kNames = {"an undefined value", "none",   "a boolean",   "an integer", "a float",
                                        "a string",           "a list", "a tuple",     "a range",    "a dict view",
                                        "a generator",        "a dict", "a namespace", "a loop",     "a function"};
  return kNames.at(static_cast<size_t>(kind_));
}

int64_t Value::as_integer() const {
  if (!is_integral()) fail_expected("an integer");
  return bits_;
}

double Value::as_real() const {
  if (!is_number()) fail_expected("a number");
  return is(Kind::kReal) ? std::bit_cast<double>(bits_) : static_cast<double>(bits_);
}

const MarkedText& Value::text() const {
  if (!is(Kind::kString)) fail_expected("a string");
  return as_string(object()).text;
}

const std::vector<Value>& Value::items() const {
  if (!has_items()) fail_expected("a list");
  return static_cast<const Sequence*>(object())->items;
}

Dict& Value::entries() const {
  if (!is(Kind::kDict) && !is(Kind::kNamespace)) fail_expected("a dict");
  return *static_cast<Dict*>(object());
}

size_t Value::length() const {
  if (is(Kind::kUndefined)) return 0;
  if (is(Kind::kString)) return as_string(object()).length;
  if (is(Kind::kDict)) return entries().size();
  if (!is_indexable() && !is(Kind::kView)) fail_expected("something with a length");
  return items().size();
}

Value Value::call(Arguments& arguments) const {
  if (!is(Kind::kFunction)) fail_expected("a function");
  return static_cast<const Function*>(object())->body(arguments);
}

const std::string* Value::exact_digits() const {
  return is(Kind::kReal) && object_ ? &as_string(object()).text.text : nullptr;
}

Value Value::consume(size_t most) const {
  if (!is(Kind::kGenerator)) fail_expected("a generator");
  auto& source = *static_cast<Sequence*>(object());
  std::vector<Value> taken;
  while (taken.size() < most && source.consumed < source.items.size()) taken.push_back(source.items[source.consumed++]);
  return list(std::move(taken));
}

void Value::require_defined() const {
  if (is(Kind::kUndefined)) throw Error(as_string(object()).text.text);
}

void Value::fail_expected(std::string_view what) const {
  require_defined();
  fail("expected {} but got {}", what, type_name());
}

std::shared_ptr<Dict> Dict::make() {
  spend(2);
  auto result = std::make_shared<Dict>();
  result->memory.grow(kObjectBytes);
  return result;
}

std::shared_ptr<Dict> Dict::copy() const {
  auto result = make();
  for (const auto& [key, value] : entries_) result->set(key, value);
  return result;
}

size_t Dict::position(std::string_view key) const {
  spend_on_bytes(key.size());
  const auto found = string_keys_.find(key);
  return found == string_keys_.end() ? size() : found->second;
}

size_t Dict::position(const Value& key) const {
  if (key.is(Kind::kString)) return position(key.bytes());
  size_t at = 0;
  while (at < size() && !equal(entries_[at].key, key)) ++at;
  return at;
}

const Value* Dict::find(std::string_view key) const {
  const size_t at = position(key);
  return at < size() ? &entries_[at].value : nullptr;
}

const Value* Dict::find(const Value& key) const {
  const size_t at = position(key);
  return at < size() ? &entries_[at].value : nullptr;
}

void Dict::set(const Value& key, Value value) {
  if (key.is(Kind::kList) || key.is(Kind::kDict)) fail("{} cannot be a dict's key", key.type_name());
  const size_t at = position(key);
  if (at < size()) {
    entries_[at].value = std::move(value);
    return;
  }
  spend(2);
  memory.grow(kObjectBytes);
  entries_.push_back({key, std::move(value)});
  if (key.is(Kind::kString)) string_keys_.emplace(key.bytes(), at);
}

void Dict::set(std::string_view key, Value value) { set(Value::own(key), std::move(value)); }

void Dict::clear() {
  string_keys_.clear();
  entries_.clear();
}

Elements::Elements(const Value& iterable) {
  if (iterable.has_items()) {
    sequence_ = iterable.is(Kind::kGenerator) ? iterable.consume(SIZE_MAX) : iterable;
    return;
  }
  std::vector<Value> items;
  if (iterable.is(Kind::kDict)) {
    for (const auto& entry : iterable.entries()) items.push_back(entry.key);
  } else if (iterable.is(Kind::kString)) {
    for (size_t at = 0; at < iterable.bytes().size();) {
      const size_t end = character_at(iterable.bytes(), at).end;
      items.push_back(Value::string(substring(iterable.text(), at, end)));
      at = end;
    }
  } else if (!iterable.is(Kind::kUndefined)) {
    iterable.fail_expected("something to loop over");
  }
  sequence_ = Value::list(std::move(items));
}

}  // namespace caravan::jinja
