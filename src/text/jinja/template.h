#pragma once

#include <ctime>

#include "text/jinja/syntax.h"

namespace caravan::jinja {

// A parsed template. Immutable, and safe from several threads.
class Template {
 public:
  explicit Template(std::string_view source) : body_(parse(source)) {}

  // `now` is what strftime_now prints. Throws a Refusal, a LimitError, or an Error that gives the line.
  MarkedText render(const Dict& variables, std::time_t now, const Limits& limits = {}) const;

 private:
  Body body_;
};

}  // namespace caravan::jinja
