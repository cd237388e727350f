#include "text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <new>
#include <vector>

#include "base/encoding.h"
#include "base/error.h"
#include "text/tokenizer_limits.h"
#include "text/unicode.h"

namespace caravan {
namespace {

// Rewrites the constructs that Oniguruma and PCRE2 read differently.
class DialectTranslator {
 public:
  explicit DialectTranslator(std::string_view source) : source_(source), rest_(source) {}

  std::string translate() {
    while (!rest_.empty()) {
      if (rest_.front() == '\\') {
        escape();
      } else if (class_depth_ > 0) {
        inside_class();
      } else {
        outside_class();
      }
    }
    return out_;
  }

 private:
  std::string_view take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  std::string_view take_character() { return take(unicode::first_character(rest_).size); }
  std::string_view take_through(std::string_view end) {
    return take(std::min(rest_.find(end), rest_.size()) + end.size());
  }

  [[noreturn]] void refuse(std::string_view construct) const {
    fail("the tokenizer's pattern '{}' uses {}, which is not supported", printable(source_), construct);
  }

  void character_set(std::string_view members, bool negated) {
    if (class_depth_ == 0) {
      out_ += fmt::format("[{}{}]", negated ? "^" : "", members);
    } else if (negated) {
      refuse("a negated escape inside a character class");
    } else {
      out_ += members;
    }
  }

  void escape() {
    if (class_depth_ == 0) atom_ = out_.size();
    take(1);
    if (rest_.empty()) refuse("a backslash at its end");
    const std::string_view name = take_character();
    if (name == "S" && class_depth_ > 0) {
      out_ += R"(\S\x{180E})";  // PCRE2 alone counts U+180E as a space
    } else if (name == "s" || name == "S") {
      character_set(R"(\t-\r\x{85}\p{Z})", name == "S");
    } else if (name == "w" || name == "W") {
      character_set(R"(\p{L}\p{M}\p{Nd}\p{Nl}\p{Pc})", name == "W");
    } else if (name == "h" || name == "H") {
      character_set("0-9a-fA-F", name == "H");
    } else if (name == "v") {
      out_ += R"(\x0B)";
    } else if (name == "u") {
      out_ += fmt::format("\\x{{{}}}", take(4));
    } else {
      out_ += '\\';
      out_ += name;
      if ((name == "p" || name == "P" || name == "x") && rest_.starts_with('{')) out_ += take_through("}");
    }
  }

  void inside_class() {
    if (rest_.starts_with("&&")) refuse("an intersection of character classes");
    if (rest_.starts_with("[^")) refuse("a negated class inside a character class");
    if (rest_.starts_with("[:")) {
      out_ += take_through(":]");
      return;
    }
    // A nested class adds its members to the outer one.
    const std::string_view next = take_character();
    if (next == "[") {
      ++class_depth_;
    } else if (next != "]" || --class_depth_ == 0) {
      out_ += next;
    }
  }

  void outside_class() {
    if (rest_.starts_with("(?m")) refuse("the option (?m)");
    const size_t count_end = rest_.front() == '{' ? rest_.find_first_not_of("0123456789,", 1) : std::string_view::npos;
    if (count_end != std::string_view::npos && rest_[count_end] == '}') {
      std::string count(take(count_end + 1));
      if (count[1] == ',') count.insert(count.begin() + 1, '0');
      out_ += count;
      // In Oniguruma, x{1,3}+ repeats the counted run; in PCRE2 it would be possessive.
      if (rest_.starts_with('+')) out_.insert(atom_, "(?:") += ')';
      return;
    }
    const std::string_view next = take_character();
    if (next == "(") groups_.push_back(out_.size());
    if (next == "[") class_depth_ = 1;
    if (next == ")" && !groups_.empty()) {
      atom_ = groups_.back();
      groups_.pop_back();
    } else {
      atom_ = out_.size();
    }
    out_ += next;
  }

  std::string_view source_;
  std::string_view rest_;
  std::string out_;
  int class_depth_ = 0;
  size_t atom_ = 0;             // where in `out_` the last thing that can be repeated starts
  std::vector<size_t> groups_;  // where in `out_` each open group starts
};

template <auto Free>
struct Deleter {
  void operator()(auto* object) const { Free(object); }
};
template <class Object, auto Free>
using Owned = std::unique_ptr<Object, Deleter<Free>>;

std::string error_text(int code) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(code, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

// One thread's working memory for searches.
class Searcher {
 public:
  Searcher() {
    if (!data_ || !context_) throw std::bad_alloc();
  }

  // PCRE2's result; on success `match` is set. `text` is valid UTF-8.
  int search(const pcre2_code* code, std::string_view text, size_t from, ByteRange& match) {
    // The limits grow with the text, so that a long run passes and a pattern that explodes does not.
    const size_t to_backtrack = std::min<size_t>(10'000 + 10 * text.size() * text.size(), 10'000'000);
    const size_t steps = std::min<size_t>(to_backtrack + 100 * text.size(), UINT32_MAX);
    pcre2_set_match_limit(context_.get(), static_cast<uint32_t>(steps));
    const auto run = [&] {
      return pcre2_match(code, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from, PCRE2_NO_UTF_CHECK,
                         data_.get(), context_.get());
    };
    int result = run();
    // Only a repeated group outgrows the 32 KiB that PCRE2 takes from the thread's stack.
    for (size_t bytes = 2 << 20; result == PCRE2_ERROR_JIT_STACKLIMIT && bytes <= kMaxStackBytes; bytes *= 4) {
      const Owned<pcre2_jit_stack, pcre2_jit_stack_free> stack(pcre2_jit_stack_create(bytes, bytes, nullptr));
      if (!stack) break;
      pcre2_jit_stack_assign(context_.get(), nullptr, stack.get());
      result = run();
      pcre2_jit_stack_assign(context_.get(), nullptr, nullptr);
    }
    if (result == PCRE2_ERROR_MATCHLIMIT) fail("the tokenizer's pattern takes more than {} steps on this text", steps);
    if (result == PCRE2_ERROR_JIT_STACKLIMIT) {
      fail("the tokenizer's pattern takes more than {} MiB of memory on this text", kMaxStackBytes >> 20);
    }
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(data_.get());
    if (result >= 0) match = {bounds[0], bounds[1]};
    return result;
  }

 private:
  static constexpr size_t kMaxStackBytes = size_t{128} << 20;

  Owned<pcre2_match_data, pcre2_match_data_free> data_{pcre2_match_data_create(1, nullptr)};
  Owned<pcre2_match_context, pcre2_match_context_free> context_{pcre2_match_context_create(nullptr)};
};

}  // namespace

class Pattern::Compiled {
 public:
  explicit Compiled(std::string_view source) : source_(source) {
    const std::string translated = DialectTranslator(source).translate();
    int error = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
                              PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error, &offset,
                              nullptr));
    if (!code_) fail("the tokenizer's pattern '{}' is not valid: {}", printable(source), error_text(error));
    // Where the system forbids generated code, the interpreter finds the same matches.
    pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
  }

  // `text` is valid UTF-8; `offset` is added to the ranges reported.
  void for_each_match(std::string_view text, size_t offset, const std::function<void(ByteRange)>& found) const {
    thread_local Searcher searcher;
    size_t previous_end = std::string_view::npos;
    for (size_t from = 0; from < text.size();) {
      ByteRange match;
      const int result = searcher.search(code_.get(), text, from, match);
      if (result == PCRE2_ERROR_NOMATCH) return;
      if (result < 0)
        fail("the tokenizer's pattern '{}' failed on this text: {}", printable(source_), error_text(result));
      const bool empty = match.begin == match.end;
      if (!empty || match.end != previous_end) found({offset + match.begin, offset + match.end});
      from = previous_end = match.end;
      if (empty && from < text.size()) from += unicode::first_character(text.substr(from)).size;
    }
  }

 private:
  std::string source_;
  Owned<pcre2_code, pcre2_code_free> code_;
};

Pattern Pattern::literal(std::string_view text) {
  if (text.empty()) fail("a tokenizer stage looks for the empty string, which is not supported");
  check_token_size(text);
  Pattern pattern;
  pattern.literal_ = text;
  return pattern;
}

Pattern Pattern::regex(std::string_view source) {
  if (source.size() > kMaxSplitPatternBytes)
    fail("the tokenizer has a pattern of {} bytes, and the limit is {}", source.size(), kMaxSplitPatternBytes);
  Pattern pattern;
  pattern.compiled_ = std::make_shared<const Compiled>(source);
  return pattern;
}

void Pattern::for_each_match(std::string_view text, const std::function<void(ByteRange)>& found) const {
  if (!compiled_) {
    for (size_t at = text.find(literal_); at != std::string_view::npos; at = text.find(literal_, at)) {
      found({at, at + literal_.size()});
      at += literal_.size();
    }
    return;
  }
  for (size_t at = 0; at < text.size();) {
    const size_t valid = unicode::valid_prefix(text.substr(at));
    compiled_->for_each_match(text.substr(at, valid), at, found);
    at += valid + 1;
  }
}

}  // namespace caravan
