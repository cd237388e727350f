#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "text/jinja/budget.h"
#include "text/marked_text.h"

namespace caravan::jinja {

class Arguments;
class Dict;

enum class Kind : uint8_t {
  kUndefined,
  kNone,
  kBoolean,
  kInteger,
  kReal,
  kString,
  kList,
  kTuple,
  kRange,
  kView,       // a dict's keys, values or items
  kGenerator,  // what `map` and `select` give: always true, without a length, and read once
  kDict,
  kNamespace,
  kLoop,
  kFunction,
};

// The shared part of a Value.
struct Object {
  Object() = default;
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() = default;

  int depth = 0;  // of the values inside; bounded, so that comparing, printing and freeing them may recurse
  Reservation memory;
};

// A Python value, cheap to copy. Only namespaces, generators and loops change, and those never leave their render.
class Value {
 public:
  Value();  // none
  Value(Kind kind, std::shared_ptr<Object> object);
  // Out of line, which keeps the files that use values quick to compile.
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();

  // `reason` is the error if the value is used, such as "'x' is undefined".
  static Value undefined(std::string reason);
  static Value boolean(bool value);
  static Value integer(int64_t value);
  static Value real(double value);
  // An integer past 64 bits: computes as a float, but prints exactly.
  static Value large_integer(uint64_t value);
  static Value own(std::string_view text);
  static Value supplied(std::string_view text);
  // `safe` is the mark of Jinja's filter of that name. It has nothing to do with who supplied the text.
  static Value string(MarkedText text, bool safe = false);
  static Value sequence(Kind kind, std::vector<Value> items);
  static Value list(std::vector<Value> items);
  static Value pair(const Value& first, const Value& second);
  static Value dict(std::shared_ptr<Dict> entries);
  // `depth` is that of the values that `body` holds.
  static Value function(std::function<Value(Arguments&)> body, int depth = 0);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_integral() const { return is(Kind::kBoolean) || is(Kind::kInteger); }
  bool is_number() const { return is_integral() || is(Kind::kReal); }
  bool is_indexable() const { return is(Kind::kList) || is(Kind::kTuple) || is(Kind::kRange); }
  bool has_items() const { return is_indexable() || is(Kind::kView) || is(Kind::kGenerator); }
  bool is_safe() const;
  bool truthy() const;
  int depth() const { return object_ ? object_->depth : 0; }
  Object* object() const { return object_.get(); }
  const char* type_name() const;

  // Each throws if the value is of another kind.
  int64_t as_integer() const;
  double as_real() const;
  const MarkedText& text() const;
  const std::string& bytes() const { return text().text; }
  const std::vector<Value>& items() const;
  Dict& entries() const;  // of a dict or a namespace
  size_t length() const;  // of a string, in characters
  Value call(Arguments& arguments) const;

  // The digits of a large_integer, or null.
  const std::string* exact_digits() const;
  // Takes up to `most` items from a generator.
  Value consume(size_t most) const;
  void require_defined() const;
  [[noreturn]] void fail_expected(std::string_view what) const;

 private:
  Kind kind_ = Kind::kNone;
  int64_t bits_ = 0;  // a boolean, an integer or a double
  std::shared_ptr<Object> object_;
};

// Keeps the order of insertion.
class Dict : public Object {
 public:
  struct Entry {
    Value key;
    Value value;
  };

  static std::shared_ptr<Dict> make();
  std::shared_ptr<Dict> copy() const;

  const Value* find(std::string_view key) const;
  const Value* find(const Value& key) const;
  void set(const Value& key, Value value);
  void set(std::string_view key, Value value);
  void clear();

  size_t size() const { return entries_.size(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  size_t position(std::string_view key) const;
  size_t position(const Value& key) const;

  std::vector<Entry> entries_;
  std::unordered_map<std::string_view, size_t> string_keys_;  // views of the keys in entries_
};

// What a `for` over a value visits.
class Elements {
 public:
  explicit Elements(const Value& iterable);

  const std::vector<Value>& all() const { return sequence_.items(); }
  auto begin() const { return all().begin(); }
  auto end() const { return all().end(); }
  int depth() const { return sequence_.depth(); }

 private:
  Value sequence_;
};

}  // namespace caravan::jinja
