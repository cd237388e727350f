#include "text/jinja/loop.h"

#include "text/jinja/arguments.h"

namespace caravan::jinja {

Loop::Loop(const Value& iterable, Condition condition) : source_(iterable), condition_(std::move(condition)) {
  depth = source_.depth() + 1;
  memory.grow(sizeof(Loop));
}

const Value* Loop::advance() { return keep(index_ + 1) > index_ ? kept_[index_++] : nullptr; }

void Loop::finish() {
  condition_ = nullptr;
  tested_ = source_.all().size();
}

size_t Loop::keep(size_t count) {
  while (kept_.size() < count && tested_ < source_.all().size()) {
    spend(1);
    const Value& item = source_.all()[tested_++];
    if (condition_ && !condition_(item)) continue;
    memory.grow(sizeof(void*));
    kept_.push_back(&item);
  }
  return kept_.size();
}

std::optional<Value> Loop::attribute(const Value& loop, std::string_view name) {
  Loop& self = *static_cast<Loop*>(loop.object());
  const size_t index = self.index_;
  const auto count = [](size_t value) { return Value::integer(static_cast<int64_t>(value)); };
  if (name == "index") return count(index);
  if (name == "index0") return count(index - 1);
  if (name == "first") return Value::boolean(index == 1);
  if (name == "last") return Value::boolean(self.keep(index + 1) == index);
  if (name == "length") return count(self.keep(SIZE_MAX));
  if (name == "revindex") return count(self.keep(SIZE_MAX) - index + 1);
  if (name == "revindex0") return count(self.keep(SIZE_MAX) - index);
  if (name == "depth") return count(1);
  if (name == "depth0") return count(0);
  if (name == "previtem") return index > 1 ? *self.kept_[index - 2] : Value::undefined("there is no previous item");
  if (name == "nextitem") {
    return self.keep(index + 1) > index ? *self.kept_[index] : Value::undefined("there is no next item");
  }
  if (name == "cycle") {
    return Value::function([index](Arguments& arguments) {
      if (arguments.positional.empty()) fail("'cycle' needs at least one value");
      return arguments.positional[(index - 1) % arguments.positional.size()];
    });
  }
  if (name == "changed") fail("'loop.changed' is not supported");
  return std::nullopt;
}

}  // namespace caravan::jinja
