#include "text/pre_tokenizer.h"

#include <fmt/core.h>

#include <utility>

#include "text/spelling.h"
#include "text/unicode.h"

namespace caravan {
namespace {

constexpr std::string_view kGpt2Words = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

bool joins_previous(SplitBehavior behavior, bool previous_is_delimiter, bool is_delimiter) {
  switch (behavior) {
    case SplitBehavior::merged_with_previous: return is_delimiter && !previous_is_delimiter;
    case SplitBehavior::merged_with_next: return previous_is_delimiter && !is_delimiter;
    case SplitBehavior::contiguous: return is_delimiter == previous_is_delimiter;
    case SplitBehavior::removed:
    case SplitBehavior::isolated: break;
  }
  return false;
}

class Split {
 public:
  Split(Pattern pattern, SplitBehavior behavior, bool invert)
      : pattern_(std::move(pattern)), behavior_(behavior), invert_(invert) {}

  // Each stray byte becomes a word of its own, so that no behaviour removes it.
  void operator()(Word word, const WordSink& sink) const {
    while (!word.text.empty()) {
      const size_t valid = unicode::valid_prefix(word.text);
      if (valid > 0) {
        split_valid({word.text.substr(0, valid), word.at_start}, sink);
      } else {
        sink({word.text.substr(0, 1), word.at_start});
      }
      word = {word.text.substr(valid > 0 ? valid : 1), false};
    }
  }

 private:
  void split_valid(Word word, const WordSink& sink) const {
    ByteRange held;  // the word being gathered; it ends where the text seen so far does
    bool previous_is_delimiter = false;
    const auto flush = [&] {
      const bool removed = behavior_ == SplitBehavior::removed && previous_is_delimiter;
      if (held.begin < held.end && !removed) {
        sink({word.text.substr(held.begin, held.end - held.begin), word.at_start && held.begin == 0});
      }
      held.begin = held.end;
    };
    const auto advance = [&](size_t end, bool matched) {
      const bool is_delimiter = matched != invert_;
      if (!joins_previous(behavior_, previous_is_delimiter, is_delimiter)) flush();
      held.end = end;
      previous_is_delimiter = is_delimiter;
    };
    pattern_.for_each_match(word.text, [&](ByteRange match) {
      if (match.begin > held.end) advance(match.begin, false);
      advance(match.end, true);
    });
    if (held.end < word.text.size()) advance(word.text.size(), false);
    flush();
  }

  Pattern pattern_;
  SplitBehavior behavior_;
  bool invert_;
};

}  // namespace

PreTokenizer split_stage(Pattern pattern, SplitBehavior behavior, bool invert) {
  return Split(std::move(pattern), behavior, invert);
}

PreTokenizer digits_stage(bool individual) {
  return split_stage(Pattern::regex(individual ? R"(\p{N})" : R"(\p{N}+)"));
}

PreTokenizer punctuation_stage(SplitBehavior behavior) {
  return split_stage(Pattern::regex(R"([\p{P}!-/:-@\[-`{-~])"), behavior);
}

PreTokenizer whitespace_split_stage() { return split_stage(Pattern::regex(R"(\s+)"), SplitBehavior::removed); }

PreTokenizer whitespace_stage() {
  // Here the joiners and the enclosed Latin letters are word characters too.
  const std::string word =
      R"(\w\x{200C}\x{200D}\x{24B6}-\x{24E9}\x{1F130}-\x{1F149}\x{1F150}-\x{1F169}\x{1F170}-\x{1F189})";
  return split_stage(Pattern::regex(fmt::format(R"([{0}]+|[^{0}\s]+)", word)), SplitBehavior::removed, true);
}

PreTokenizer byte_level_stage(bool add_prefix_space, bool use_regex) {
  const PreTokenizer split = use_regex ? split_stage(Pattern::regex(kGpt2Words)) : nullptr;
  return [add_prefix_space, split](Word word, const WordSink& sink) {
    std::string prefixed;
    if (add_prefix_space && !word.text.starts_with(' ')) word.text = prefixed.append(" ").append(word.text);
    std::string spelled;
    const auto spell = [&](Word part) {
      spelled.clear();
      append_byte_level(spelled, part.text);
      sink({spelled, part.at_start});
    };
    if (split) {
      split(word, spell);
    } else {
      spell(word);
    }
  };
}

PreTokenizer metaspace_stage(std::string marker, PrependScheme scheme, bool split) {
  const PreTokenizer cut = split ? split_stage(Pattern::literal(marker), SplitBehavior::merged_with_next) : nullptr;
  return [marker = std::move(marker), scheme, cut](Word word, const WordSink& sink) {
    const bool wanted = scheme == PrependScheme::always || (scheme == PrependScheme::first && word.at_start);
    std::string marked = wanted && !word.text.starts_with(' ') && !word.text.starts_with(marker) ? marker : "";
    for (const char byte : word.text) {
      if (byte == ' ') {
        marked += marker;
      } else {
        marked += byte;
      }
    }
    if (cut) {
      cut({marked, word.at_start}, sink);
    } else {
      sink({marked, word.at_start});
    }
  };
}

void pre_tokenize(std::span<const PreTokenizer> stages, Word word, const WordSink& sink) {
  if (stages.empty()) {
    sink(word);
  } else {
    stages.front()(word, [&](Word part) { pre_tokenize(stages.subspan(1), part, sink); });
  }
}

}  // namespace caravan
