#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "text/jinja/budget.h"
#include "text/jinja/unicode.h"

namespace caravan::jinja {
namespace {

constexpr size_t kAbsent = std::string_view::npos;
constexpr size_t kMaxNameBytes = 256;
constexpr std::string_view kDigits = "0123456789";

// As Jinja does: every line ends in \n, but for the last.
std::string normalize_lines(std::string_view source) {
  std::string text;
  for (size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i, 2) != "\r\n") text += source[i] == '\r' ? '\n' : source[i];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source) {}

  std::vector<Lexeme> run() {
    while (at_ < source_.size()) {
      size_t open = source_.find('{', at_);
      while (open != kAbsent && !has(open + 1, "{%#")) open = source_.find('{', open + 1);
      read_text_until(open);
      if (open != kAbsent) read_tag();
    }
    add(LexemeKind::kEnd, "");
    return std::move(lexemes_);
  }

 private:
  bool has(size_t at, std::string_view choices) const {
    return at < source_.size() && choices.find(source_[at]) != kAbsent;
  }

  bool has_text(size_t at, std::string_view text) const { return source_.substr(at).starts_with(text); }

  int line() {
    for (; counted_ < at_; ++counted_) line_ += source_[counted_] == '\n' ? 1 : 0;
    return line_;
  }

  [[noreturn]] void reject(std::string_view problem) { fail("line {}: {}", line(), problem); }

  void add(LexemeKind kind, std::string_view text) { lexemes_.push_back({kind, std::string(text), line()}); }

  // `open` is where the next tag starts, which decides how much white space goes.
  void read_text_until(size_t open) {
    std::string_view text = source_.substr(at_, open - at_);
    if (open != kAbsent && has(open + 2, "-")) {
      text = text.substr(0, skip_space_back(text, text.size()));
    } else if (open != kAbsent && !has(open + 2, "+") && !has(open + 1, "{")) {
      const size_t last_line = text.rfind('\n') + 1;
      const bool starts_line = last_line > 0 || at_ == 0 || source_[at_ - 1] == '\n';
      if (starts_line && skip_space(text, last_line) == text.size()) text = text.substr(0, last_line);
    }
    if (!text.empty()) add(LexemeKind::kText, text);
    at_ = std::min(open, source_.size());
  }

  size_t tag_body(size_t open) const { return open + (has(open + 2, "-+") ? 3 : 2); }

  // Where the tag at `open` starts to close, if it holds only `word`.
  size_t bare_tag_close(size_t open, std::string_view word) const {
    const size_t name = skip_space(source_, tag_body(open));
    if (!has_text(name, word)) return kAbsent;
    const size_t close = skip_space(source_, name + word.size());
    return closes(close, "%}") ? close : kAbsent;
  }

  bool closes(size_t at, std::string_view closer) const {
    return has_text(at + (has(at, closer == "}}" ? "-" : "-+") ? 1 : 0), closer);
  }

  // Moves past the closer at `close`, and the white space that it removes.
  void close_tag(size_t close, bool trims_newline) {
    at_ = close + (has(close, "-+") ? 3 : 2);
    if (has(close, "-")) {
      at_ = skip_space(source_, at_);
    } else if (trims_newline && !has(close, "+") && has(at_, "\n")) {
      ++at_;
    }
  }

  void read_tag() {
    if (has(at_ + 1, "#")) {
      const size_t body = tag_body(at_);
      const size_t close = source_.find("#}", body);
      if (close == kAbsent) reject("a comment is never closed");
      return close_tag(close > body && has(close - 1, "-+") ? close - 1 : close, true);
    }
    const bool is_block = has(at_ + 1, "%");
    if (const size_t close = is_block ? bare_tag_close(at_, "raw") : kAbsent; close != kAbsent) return read_raw(close);

    const std::string_view closer = is_block ? "%}" : "}}";
    add(LexemeKind::kSymbol, source_.substr(at_, 2));
    brackets_ = 0;
    for (at_ = skip_space(source_, tag_body(at_)); brackets_ > 0 || !closes(at_, closer);) {
      if (at_ == source_.size()) reject(fmt::format("the template ends before '{}'", closer));
      read_lexeme();
      at_ = skip_space(source_, at_);
    }
    add(LexemeKind::kSymbol, closer);
    close_tag(at_, is_block);
  }

  void read_raw(size_t close) {
    close_tag(close, false);
    size_t open = source_.find("{%", at_);
    while (open != kAbsent && bare_tag_close(open, "endraw") == kAbsent) open = source_.find("{%", open + 1);
    if (open == kAbsent) reject("'raw' has no 'endraw'");
    read_text_until(open);
    close_tag(bare_tag_close(open, "endraw"), true);
  }

  void read_lexeme() {
    if (has(at_, "'\"")) return read_string();
    if (has(at_, kDigits)) return read_number();
    size_t end = at_;
    while (end < source_.size()) {
      const Character next = character_at(source_, end);
      if (next.code != '_' && !is_letter(next.code) && !is_digit(next.code)) break;
      end = next.end;
    }
    if (end - at_ > kMaxNameBytes) reject(fmt::format("a name is longer than {} bytes", kMaxNameBytes));
    if (end > at_) return take(LexemeKind::kName, end - at_);
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (has_text(at_, pair)) return take(LexemeKind::kSymbol, 2);
    }
    if (!has(at_, "+-*/%~[](){}<>=.:|,")) {
      reject(fmt::format("unexpected character '{}'", encode_utf8(character_at(source_, at_).code)));
    }
    if (has(at_, "([{")) ++brackets_;
    if (has(at_, ")]}") && --brackets_ < 0) reject(fmt::format("unexpected '{}'", source_[at_]));
    take(LexemeKind::kSymbol, 1);
  }

  void take(LexemeKind kind, size_t size) {
    add(kind, source_.substr(at_, size));
    at_ += size;
  }

  size_t skip_digits(size_t at, std::string_view digits) const {
    while (has(at, digits) || (has(at, "_") && has(at + 1, digits))) ++at;
    return at;
  }

  void read_number() {
    const bool prefixed = has(at_, "0") && has(at_ + 1, "xXoObB");
    const size_t whole = prefixed ? skip_digits(at_ + 2, "0123456789abcdefABCDEF") : skip_digits(at_, kDigits);
    size_t end = whole;
    // In `pair.0.1` the numbers are indexes.
    if (!prefixed && !has(at_ - 1, ".")) {
      if (has(end, ".") && has(end + 1, kDigits)) end = skip_digits(end + 1, kDigits);
      const size_t exponent = end + (has(end + 1, "+-") ? 2 : 1);
      if (has(end, "eE") && has(exponent, kDigits)) end = skip_digits(exponent, kDigits);
    }
    take(end == whole ? LexemeKind::kInteger : LexemeKind::kReal, end - at_);
    std::erase(lexemes_.back().text, '_');
  }

  void read_string() {
    const char quote = source_[at_];
    size_t end = at_ + 1;
    while (end < source_.size() && source_[end] != quote) end += source_[end] == '\\' ? 2 : 1;
    if (end >= source_.size()) reject("a string is never closed");
    std::string text;
    for (++at_; at_ < end;) {
      if (source_[at_++] == '\\') {
        text += read_escape(end);
      } else {
        text += source_[at_ - 1];
      }
    }
    add(LexemeKind::kString, text);
    ++at_;
  }

  // Python's escapes. `end` is the closing quote.
  std::string read_escape(size_t end) {
    constexpr std::string_view kLetters = "\\'\"abfnrtv";
    constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
    const char letter = source_[at_];
    const bool octal = has(at_, "01234567");
    if (octal || has(at_, "xuU")) {
      const size_t size = octal ? 3 : size_t{2} << std::string_view("xuU").find(source_[at_++]);
      const std::string_view digits = source_.substr(at_, std::min(size, end - at_));
      uint32_t code = 0;
      const size_t used =
          std::from_chars(digits.data(), digits.data() + digits.size(), code, octal ? 8 : 16).ptr - digits.data();
      if ((!octal && used != size) || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) {
        reject(fmt::format("a '\\{}' escape does not name a character", letter));
      }
      at_ += used;
      return encode_utf8(code);
    }
    if (letter == 'N') reject("the escape '\\N' is not supported");
    if (letter != '\n' && kLetters.find(letter) == kAbsent) return "\\";
    ++at_;
    return letter == '\n' ? "" : std::string(1, kMeanings[kLetters.find(letter)]);
  }

  std::string_view source_;
  size_t at_ = 0;
  size_t counted_ = 0;  // line_ is the line of this offset
  int line_ = 1;
  int brackets_ = 0;  // open in the current tag
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source) {
  if (source.size() > kMaxSourceBytes) {
    throw LimitError(fmt::format("the template has {} bytes, and the limit is {}", source.size(), kMaxSourceBytes));
  }
  return Lexer(normalize_lines(source)).run();
}

}  // namespace caravan::jinja
