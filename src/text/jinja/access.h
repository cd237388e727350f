#pragma once

#include "text/jinja/value.h"

namespace caravan::jinja {

// `owner.name`: a method if there is one, else an item.
Value get_attribute(const Value& owner, std::string_view name);
// `owner[key]`: an item if there is one, else a method.
Value get_item(const Value& owner, const Value& key);
// `owner[start:stop:step]`. Any of the three may be none.
Value get_slice(const Value& owner, const Value& start, const Value& stop, const Value& step);
// Where a slice's `bound` falls in [0, length].
size_t clamp_bound(int64_t bound, size_t length);

}  // namespace caravan::jinja
