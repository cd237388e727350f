#pragma once

#include <optional>

#include "text/jinja/value.h"

namespace caravan::jinja {

// The `loop` variable. As in Jinja, a loop's condition is tested no sooner than needed, since the body may change it.
class Loop : public Object {
 public:
  using Condition = std::function<bool(const Value&)>;

  // `condition` may be empty.
  Loop(const Value& iterable, Condition condition);

  // Moves to the next item. Null at the end.
  const Value* advance();
  // Drops the condition, whose scope is about to end. A template may keep `loop` for longer.
  void finish();

  static std::optional<Value> attribute(const Value& loop, std::string_view name);

 private:
  // Tests items until `count` are kept, or none is left. Gives the number kept.
  size_t keep(size_t count);

  Elements source_;
  Condition condition_;
  size_t tested_ = 0;
  std::vector<const Value*> kept_;  // into source_
  size_t index_ = 0;                // from 1
};

}  // namespace caravan::jinja
