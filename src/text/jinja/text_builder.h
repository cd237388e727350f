#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "text/jinja/budget.h"
#include "text/jinja/unicode.h"
#include "text/marked_text.h"

namespace caravan::jinja {

// Every string that a render derives from another is made here, so that marks follow their bytes.
class TextBuilder {
 public:
  // The template's own text.
  void append(std::string_view bytes);
  void append(const MarkedText& source);
  void append(const MarkedText& source, size_t begin, size_t end);
  // Replaces each character for which `rewrite` is not empty. A replacement has the mark of the original.
  void append_rewritten(const MarkedText& source, const std::function<std::string(const Character&)>& rewrite);
  void append_repeated(const MarkedText& source, int64_t count);

  MarkedText take() { return std::move(result_); }

 private:
  void mark(size_t begin, size_t end);

  MarkedText result_;
  Reservation memory_;
};

}  // namespace caravan::jinja
