#include "text/jinja/expression_parser.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "text/jinja/builtins.h"

namespace caravan::jinja {
namespace {

// From the loosest. All group to the left, even **.
constexpr std::array<std::string_view, 4> kBinaryLevels = {"+ -", "~", "* / // %", "**"};

// A chain such as a + b + c grows the tree without recursion here, so its height needs a limit of its own.
void attach(Expression& parent, ExpressionPtr operand, std::string_view label = "") {
  parent.height = std::max(parent.height, operand->height + 1);
  check_depth(parent.height, kMaxExpressionHeight, "an expression's operations");
  operand->label = label;
  parent.operands.push_back(std::move(operand));
}

ExpressionPtr make(Op op, std::string_view name = "", ExpressionPtr first = nullptr) {
  auto node = std::make_unique<Expression>();
  node->op = op;
  node->name = name;
  if (first) attach(*node, std::move(first));
  return node;
}

}  // namespace

ExpressionParser::ExpressionParser(std::vector<Lexeme> lexemes) : lexemes_(std::move(lexemes)) {}

const Lexeme& ExpressionParser::peek(size_t ahead) const {
  return lexemes_[std::min(at_ + ahead, lexemes_.size() - 1)];
}

const Lexeme& ExpressionParser::next() {
  const Lexeme& lexeme = peek();
  ++at_;
  return lexeme;
}

bool ExpressionParser::sees(std::string_view words, size_t ahead) const {
  const Lexeme& lexeme = peek(ahead);
  return (lexeme.kind == LexemeKind::kSymbol || lexeme.kind == LexemeKind::kName) && is_one_of(lexeme.text, words);
}

bool ExpressionParser::accept(std::string_view word) {
  if (!sees(word)) return false;
  ++at_;
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) reject_expected(fmt::format("'{}'", word));
}

const std::string& ExpressionParser::expect_name() {
  if (peek().kind != LexemeKind::kName) reject_expected("a name");
  return next().text;
}

void ExpressionParser::reject(std::string_view problem) const { fail("line {}: {}", peek().line, problem); }

void ExpressionParser::reject_expected(std::string_view what) const {
  if (peek().kind == LexemeKind::kEnd) reject(fmt::format("expected {} but the template ends", what));
  if (peek().kind == LexemeKind::kString) reject(fmt::format("expected {} but found a string", what));
  reject(fmt::format("expected {} but found '{}'", what, peek().text));
}

Descent ExpressionParser::descend() { return {depth_, kMaxSyntaxDepth, "tags and brackets"}; }

ExpressionPtr ExpressionParser::constant(Value value) {
  ExpressionPtr node = make(Op::kConstant);
  node->constant = std::move(value);
  return node;
}

ExpressionPtr ExpressionParser::variable(std::string_view name) { return make(Op::kVariable, name); }

ExpressionPtr ExpressionParser::expression() {
  const Descent descent = descend();
  ExpressionPtr node = logical(true);
  while (accept("if")) {
    node = make(Op::kConditional, "", std::move(node));
    attach(*node, logical(true));
    if (accept("else")) attach(*node, expression());
  }
  return node;
}

ExpressionPtr ExpressionParser::tuple(bool conditional) {
  ExpressionPtr node = conditional ? expression() : logical(true);
  if (!sees(",")) return node;
  node = make(Op::kTuple, "", std::move(node));
  while (accept(",") && !sees(") }} %}")) attach(*node, conditional ? expression() : logical(true));
  return node;
}

ExpressionPtr ExpressionParser::target() {
  const Descent descent = descend();
  const auto single = [&] {
    if (accept("(")) {
      ExpressionPtr inner = target();
      expect(")");
      return inner;
    }
    ExpressionPtr name = variable(expect_name());
    return accept(".") ? make(Op::kAttribute, expect_name(), std::move(name)) : std::move(name);
  };
  ExpressionPtr node = single();
  if (!sees(",")) return node;
  node = make(Op::kTuple, "", std::move(node));
  while (accept(",") && !sees(") in")) attach(*node, single());
  return node;
}

ExpressionPtr ExpressionParser::logical(bool is_or) {
  ExpressionPtr node = is_or ? logical(false) : negation();
  while (accept(is_or ? "or" : "and")) {
    node = make(is_or ? Op::kOr : Op::kAnd, "", std::move(node));
    attach(*node, is_or ? logical(false) : negation());
  }
  return node;
}

ExpressionPtr ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const Descent descent = descend();
  return make(Op::kNot, "", negation());
}

ExpressionPtr ExpressionParser::comparison() {
  const auto sees_operator = [&] { return sees("== != < <= > >= in") || (sees("not") && sees("in", 1)); };
  ExpressionPtr node = binary(0);
  if (sees_operator()) node = make(Op::kCompare, "", std::move(node));
  while (sees_operator()) {
    const bool negated = accept("not");
    const std::string_view op = next().text;
    attach(*node, binary(0), negated ? "not in" : op);
  }
  return node;
}

ExpressionPtr ExpressionParser::binary(size_t level) {
  if (level == kBinaryLevels.size()) return unary(true);
  ExpressionPtr node = binary(level + 1);
  while (sees(kBinaryLevels.at(level))) {
    const std::string& op = next().text;
    node = make(op == "~" ? Op::kConcatenate : Op::kArithmetic, op, std::move(node));
    attach(*node, binary(level + 1));
  }
  return node;
}

ExpressionPtr ExpressionParser::unary(bool with_filters) {
  ExpressionPtr node;
  if (sees("+ -")) {
    const Descent descent = descend();
    const std::string& sign = next().text;
    node = make(Op::kSign, sign, unary(false));
  } else {
    node = postfix(primary());
  }
  while (with_filters && sees("| is (")) {
    if (accept("|")) {
      node = filter(std::move(node));
    } else if (accept("is")) {
      node = test(std::move(node));
    } else {
      node = with_arguments(make(Op::kCall, "", std::move(node)));
    }
  }
  return node;
}

ExpressionPtr ExpressionParser::postfix(ExpressionPtr node) {
  while (sees(". [ (")) {
    if (accept("[")) {
      node = subscript(std::move(node));
    } else if (!accept(".")) {
      node = with_arguments(make(Op::kCall, "", std::move(node)));
    } else if (peek().kind == LexemeKind::kInteger) {
      node = make(Op::kItem, "", std::move(node));
      attach(*node, number());
    } else {
      node = make(Op::kAttribute, expect_name(), std::move(node));
    }
  }
  return node;
}

ExpressionPtr ExpressionParser::subscript(ExpressionPtr owner) {
  ExpressionPtr node = make(Op::kItem, "", std::move(owner));
  attach(*node, sees(":") ? constant({}) : tuple());
  if (sees(":")) {
    node->op = Op::kSlice;
    for (int part = 0; part < 2; ++part) attach(*node, accept(":") && !sees(": ]") ? expression() : constant({}));
  }
  expect("]");
  return node;
}

ExpressionPtr ExpressionParser::filter(ExpressionPtr subject) {
  ExpressionPtr node = make(Op::kFilter, expect_name(), std::move(subject));
  return sees("(") ? with_arguments(std::move(node)) : std::move(node);
}

ExpressionPtr ExpressionParser::test(ExpressionPtr subject) {
  const bool negated = accept("not");
  ExpressionPtr node = make(Op::kTest, expect_name(), std::move(subject));
  if (sees("(")) {
    node = with_arguments(std::move(node));
  } else if (sees("[ {") || (peek().kind != LexemeKind::kSymbol && !sees("else or and"))) {
    attach(*node, postfix(primary()));
  }
  return negated ? make(Op::kNot, "", std::move(node)) : std::move(node);
}

ExpressionPtr ExpressionParser::with_arguments(ExpressionPtr node) {
  expect("(");
  while (!sees(")")) {
    std::string_view label;
    if (sees("* **")) reject(fmt::format("unpacking arguments with '{}' is not supported", peek().text));
    if (sees("=", 1)) {
      label = expect_name();
      next();
    }
    attach(*node, expression(), label);
    if (!accept(",")) break;
  }
  expect(")");
  return node;
}

ExpressionPtr ExpressionParser::primary() {
  const LexemeKind kind = peek().kind;
  if (kind == LexemeKind::kName) return named();
  if (kind == LexemeKind::kInteger || kind == LexemeKind::kReal) return number();
  if (kind == LexemeKind::kString) {
    std::string text;
    while (peek().kind == LexemeKind::kString) text += next().text;
    return constant(Value::own(text));
  }
  if (accept("[")) return collection(Op::kList, "]");
  if (accept("{")) return collection(Op::kDict, "}");
  if (!accept("(")) reject_expected("an expression");
  ExpressionPtr node = sees(")") ? make(Op::kTuple) : tuple();
  expect(")");
  return node;
}

ExpressionPtr ExpressionParser::named() {
  const std::string& name = next().text;
  if (is_one_of(name, "true True false False")) return constant(Value::boolean(is_one_of(name, "true True")));
  if (is_one_of(name, "none None")) return constant({});
  if (name == "varargs") ++varargs_reads_;
  if (name == "kwargs") ++kwargs_reads_;
  return variable(name);
}

ExpressionPtr ExpressionParser::number() {
  if (peek().kind == LexemeKind::kReal) return constant(Value::real(parse_real(next().text).value_or(0)));
  const std::string& text = peek().text;
  const std::string_view prefix = std::string_view(text).substr(0, 2);
  int base = is_one_of(prefix, "0x 0X") ? 16 : 10;
  if (is_one_of(prefix, "0o 0O")) base = 8;
  if (is_one_of(prefix, "0b 0B")) base = 2;
  int64_t value = 0;
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data() + (base == 10 ? 0 : 2), end, value, base);
  if (parsed.ec != std::errc() || parsed.ptr != end) reject_expected("an integer within 64 bits");
  next();
  return constant(Value::integer(value));
}

ExpressionPtr ExpressionParser::collection(Op op, std::string_view closer) {
  ExpressionPtr node = make(op);
  while (!sees(closer)) {
    attach(*node, expression());
    if (op == Op::kDict) {
      expect(":");
      attach(*node, expression());
    }
    if (!accept(",")) break;
  }
  expect(closer);
  return node;
}

}  // namespace caravan::jinja
