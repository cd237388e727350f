#include "text/normalizer.h"

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "text/tokenizer_limits.h"

namespace caravan {
namespace {

bool is_ascii(char byte) { return static_cast<uint8_t>(byte) < 0x80; }

// Builds a new passage from an old one and edits made from left to right.
class Rewriter {
 public:
  explicit Rewriter(const Passage& source) : source_(source) { out_.at_start = source.at_start; }

  void replace(ByteRange range, std::string_view text) {
    copy_until(range.begin);
    if (out_.text.size() + text.size() > kMaxTextBytes)
      fail("the text has more than {} MiB once normalized", kMaxTextBytes >> 20);
    if (out_.text.empty() && text.empty()) out_.at_start = false;
    out_.text += text;
    out_.supplied.resize(out_.text.size(), source_.any_supplied(range));
    copied_ = range.end;
  }

  // The same, but bytes at either end that do not change keep their own origin.
  void replace_changed(ByteRange range, std::string_view text) {
    if (source_.text.compare(range.begin, range.end - range.begin, text) == 0) return;
    while (range.begin + 1 < range.end && text.starts_with(source_.text[range.begin])) {
      ++range.begin;
      text.remove_prefix(1);
    }
    while (range.begin + 1 < range.end && text.ends_with(source_.text[range.end - 1])) {
      --range.end;
      text.remove_suffix(1);
    }
    replace(range, text);
  }

  Passage finish() {
    copy_until(source_.text.size());
    return std::move(out_);
  }

 private:
  void copy_until(size_t end) {
    out_.text.append(source_.text, copied_, end - copied_);
    for (; copied_ < end; ++copied_) out_.supplied.push_back(source_.supplied[copied_]);
  }

  const Passage& source_;
  Passage out_;
  size_t copied_ = 0;
};

}  // namespace

Passage Passage::slice(ByteRange range) const {
  return {
      text.substr(range.begin, range.end - range.begin),
      {supplied.begin() + static_cast<ptrdiff_t>(range.begin), supplied.begin() + static_cast<ptrdiff_t>(range.end)},
      at_start && range.begin == 0};
}

bool Passage::any_supplied(ByteRange range) const {
  for (size_t at = range.begin; at < range.end; ++at) {
    if (supplied[at]) return true;
  }
  return false;
}

Normalizer unicode_normalizer(unicode::Form form) {
  return [form](Passage& passage) {
    const std::string_view text = passage.text;
    Rewriter rewriter(passage);
    // Nothing combines with an ASCII character that follows it, so each stretch up to one is normalized alone.
    for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
      end = std::find_if(text.begin() + begin + 1, text.end(), is_ascii) - text.begin();
      if (end - begin == 1) continue;
      rewriter.replace_changed({begin, end}, unicode::normalize(text.substr(begin, end - begin), form));
    }
    passage = rewriter.finish();
  };
}

Normalizer lowercase_normalizer() {
  return [](Passage& passage) {
    const std::string_view text = passage.text;
    Rewriter rewriter(passage);
    for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
      end = begin + unicode::first_character(text.substr(begin)).size;
      rewriter.replace({begin, end}, unicode::lowercase(text.substr(begin, end - begin)));
    }
    passage = rewriter.finish();
  };
}

Normalizer prepend_normalizer(std::string prefix) {
  return [prefix = std::move(prefix)](Passage& passage) {
    if (passage.text.empty()) return;
    passage.text.insert(0, prefix);
    passage.supplied.insert(passage.supplied.begin(), prefix.size(), false);
  };
}

Normalizer replace_normalizer(Pattern pattern, std::string replacement) {
  return [pattern = std::move(pattern), replacement = std::move(replacement)](Passage& passage) {
    Rewriter rewriter(passage);
    pattern.for_each_match(passage.text, [&](ByteRange match) { rewriter.replace(match, replacement); });
    passage = rewriter.finish();
  };
}

Normalizer spacing_normalizer(Pattern pattern) {
  return [pattern = std::move(pattern)](Passage& passage) {
    Rewriter rewriter(passage);
    pattern.for_each_match(passage.text, [&](ByteRange match) {
      rewriter.replace(match, ' ' + passage.text.substr(match.begin, match.end - match.begin) + ' ');
    });
    passage = rewriter.finish();
  };
}

Normalizer strip_normalizer(bool left, bool right) {
  return [left, right](Passage& passage) {
    const size_t begin = left ? unicode::leading_space(passage.text) : 0;
    const size_t end = passage.text.size() - (right ? unicode::trailing_space(passage.text) : 0);
    passage = passage.slice({begin, std::max(begin, end)});
  };
}

void normalize(const std::vector<Normalizer>& stages, Passage& passage) {
  const size_t given = passage.text.size();
  for (const Normalizer& stage : stages) {
    stage(passage);
    check_growth("normalizers", given, passage.text.size());
  }
}

}  // namespace caravan
