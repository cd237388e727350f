#include "text/jinja/text_builder.h"

#include <algorithm>

namespace caravan::jinja {
namespace {

auto first_range_ending_after(const MarkedText& source, size_t offset) {
  return std::partition_point(source.supplied.begin(), source.supplied.end(),
                              [&](const ByteRange& range) { return range.end <= offset; });
}

}  // namespace

void TextBuilder::append(std::string_view bytes) {
  check_string_size(result_.text.size() + bytes.size());
  spend_on_bytes(bytes.size());
  memory_.grow(bytes.size());
  result_.text += bytes;
}

void TextBuilder::append(const MarkedText& source) { append(source, 0, source.text.size()); }

void TextBuilder::append(const MarkedText& source, size_t begin, size_t end) {
  if (begin >= end) return;
  const size_t start = result_.text.size();
  append(std::string_view(source.text).substr(begin, end - begin));
  auto range = first_range_ending_after(source, begin);
  for (; range != source.supplied.end() && range->begin < end; ++range) {
    mark(start + std::max(range->begin, begin) - begin, start + std::min(range->end, end) - begin);
  }
}

void TextBuilder::append_rewritten(const MarkedText& source,
                                   const std::function<std::string(const Character&)>& rewrite) {
  size_t copied = 0;
  for (size_t at = 0; at < source.text.size();) {
    const Character character = character_at(source.text, at);
    at = character.end;
    const std::string replacement = rewrite(character);
    if (replacement.empty()) continue;
    append(source, copied, character.begin);
    append(replacement);
    const auto range = first_range_ending_after(source, character.begin);
    if (range != source.supplied.end() && range->begin < character.end) {
      mark(result_.text.size() - replacement.size(), result_.text.size());
    }
    copied = at;
  }
  append(source, copied, source.text.size());
}

void TextBuilder::append_repeated(const MarkedText& source, int64_t count) {
  if (source.text.empty() || count <= 0) return;
  size_t bytes = 0;
  check_string_size(__builtin_mul_overflow(source.text.size(), count, &bytes) ? SIZE_MAX : bytes);
  for (int64_t i = 0; i < count; ++i) append(source);
}

void TextBuilder::mark(size_t begin, size_t end) {
  if (!result_.supplied.empty() && result_.supplied.back().end == begin) {
    result_.supplied.back().end = end;
    return;
  }
  spend(1);
  memory_.grow(sizeof(ByteRange));
  result_.supplied.push_back({begin, end});
}

}  // namespace caravan::jinja
