#pragma once

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace caravan::jinja {

// A cursor over a template's lexemes that reads expressions, with Jinja's precedence.
class ExpressionParser {
 public:
  explicit ExpressionParser(std::vector<Lexeme> lexemes);

  const Lexeme& peek(size_t ahead = 0) const;
  const Lexeme& next();
  // Whether a lexeme is a symbol or a name among `words`, which are separated by spaces.
  bool sees(std::string_view words, size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  const std::string& expect_name();
  [[noreturn]] void reject(std::string_view problem) const;
  [[noreturn]] void reject_expected(std::string_view what) const;
  Descent descend();

  ExpressionPtr expression();
  // An expression, or several with commas between them. Where not `conditional`, a following `if` is left unread.
  ExpressionPtr tuple(bool conditional = true);
  // What `set` and `for` assign to.
  ExpressionPtr target();
  // One filter, whose '|' has been read.
  ExpressionPtr filter(ExpressionPtr subject);

  static ExpressionPtr constant(Value value);
  static ExpressionPtr variable(std::string_view name);

  // How often these two variables have been read so far.
  int varargs_reads() const { return varargs_reads_; }
  int kwargs_reads() const { return kwargs_reads_; }

 private:
  ExpressionPtr logical(bool is_or);
  ExpressionPtr negation();
  ExpressionPtr comparison();
  ExpressionPtr binary(size_t level);
  ExpressionPtr unary(bool with_filters);
  ExpressionPtr postfix(ExpressionPtr node);
  ExpressionPtr subscript(ExpressionPtr owner);
  ExpressionPtr test(ExpressionPtr subject);
  ExpressionPtr with_arguments(ExpressionPtr node);
  ExpressionPtr primary();
  ExpressionPtr named();
  ExpressionPtr number();
  ExpressionPtr collection(Op op, std::string_view closer);

  std::vector<Lexeme> lexemes_;
  size_t at_ = 0;
  int depth_ = 0;
  int varargs_reads_ = 0;
  int kwargs_reads_ = 0;
};

}  // namespace caravan::jinja
