#include "text/jinja/arguments.h"
#include "text/jinja/expression_parser.h"

namespace caravan::jinja {
namespace {

class StatementParser {
 public:
  explicit StatementParser(std::string_view source) : in_(lex(source)) {}

  // Reads up to the name of a tag among `enders`, or with none to the end of the template.
  Body statements(std::string_view enders) {
    const Descent descent = in_.descend();
    Body body;
    while (in_.peek().kind != LexemeKind::kEnd) {
      auto node = std::make_unique<Statement>();
      node->line = in_.peek().line;
      if (in_.peek().kind == LexemeKind::kText) {
        node->value = ExpressionParser::constant(Value::own(in_.next().text));
      } else if (in_.accept("{{")) {
        node->value = in_.tuple();
        in_.expect("}}");
      } else {
        in_.expect("{%");
        if (in_.sees(enders)) return body;
        tag(*node);
        in_.expect("%}");
      }
      body.push_back(std::move(node));
    }
    if (!enders.empty()) in_.reject_expected(fmt::format("'{}'", enders.substr(enders.rfind(' ') + 1)));
    return body;
  }

 private:
  void tag(Statement& node) {
    const std::string& name = in_.expect_name();
    if (name == "if") return if_tag(node);
    if (name == "for") return for_tag(node);
    if (name == "set") return set_tag(node);
    if (name == "macro") return macro_tag(node);
    if (name == "call") return call_tag(node);
    if (name == "filter") return capture(node, in_.filter(ExpressionParser::variable(kBlockText)), "endfilter");
    if (name == "with") return with_tag(node);
    if (name == "generation") {
      node.tag = Tag::kScope;
      return function_body(node, "endgeneration");
    }
    if (name == "break" || name == "continue") {
      if (!in_loop_) in_.reject(fmt::format("'{}' is outside a loop", name));
      node.tag = name == "break" ? Tag::kBreak : Tag::kContinue;
      return;
    }
    if (name.starts_with("end") || is_one_of(name, "else elif")) in_.reject(fmt::format("unexpected '{}'", name));
    in_.reject(fmt::format("the tag '{}' is not supported", name));
  }

  // Closes the current tag, and reads what it holds.
  Body block(std::string_view enders) {
    in_.accept(":");
    in_.expect("%}");
    return statements(enders);
  }

  void if_tag(Statement& node) {
    node.tag = Tag::kIf;
    for (std::string_view keyword = "if"; keyword != "endif"; keyword = in_.next().text) {
      auto branch = std::make_unique<Statement>();
      branch->tag = Tag::kBranch;
      branch->line = in_.peek().line;
      if (keyword != "else") branch->condition = in_.tuple(false);
      branch->body = block(keyword == "else" ? "endif" : "elif else endif");
      node.body.push_back(std::move(branch));
    }
  }

  void for_tag(Statement& node) {
    node.tag = Tag::kFor;
    node.target = in_.target();
    in_.expect("in");
    node.value = in_.tuple(false);
    if (in_.accept("if")) node.condition = in_.expression();
    if (in_.sees("recursive")) in_.reject("a 'recursive' loop is not supported");
    const bool was_in_loop = std::exchange(in_loop_, true);
    node.body = block("else endfor");
    in_loop_ = was_in_loop;
    if (in_.accept("else")) node.otherwise = block("endfor");
    in_.expect("endfor");
  }

  void set_tag(Statement& node) {
    node.target = in_.target();
    if (!in_.accept("=")) return capture(node, ExpressionParser::variable(kBlockText), "endset");
    node.tag = Tag::kSet;
    node.value = in_.tuple();
  }

  void capture(Statement& node, ExpressionPtr value, std::string_view ender) {
    node.tag = Tag::kCapture;
    while (in_.accept("|")) value = in_.filter(std::move(value));
    node.value = std::move(value);
    node.body = block(ender);
    in_.expect(ender);
  }

  void with_tag(Statement& node) {
    node.tag = Tag::kScope;
    while (!in_.sees("%}")) {
      if (!node.bindings.empty()) in_.expect(",");
      const std::string& name = in_.expect_name();
      in_.expect("=");
      node.bindings.push_back({name, in_.expression()});
    }
    node.body = block("endwith");
    in_.expect("endwith");
  }

  void macro_tag(Statement& node) {
    node.tag = Tag::kMacro;
    node.name = in_.expect_name();
    parameters(node);
    function_body(node, "endmacro");
  }

  void call_tag(Statement& node) {
    node.tag = Tag::kCall;
    node.name = "caller";
    if (in_.sees("(")) parameters(node);
    node.value = in_.expression();
    if (node.value->op != Op::kCall) in_.reject("'call' must be followed by a call");
    function_body(node, "endcall");
  }

  void parameters(Statement& node) {
    in_.expect("(");
    while (!in_.accept(")")) {
      if (!node.bindings.empty()) in_.expect(",");
      const std::string& name = in_.expect_name();
      node.bindings.push_back({name, in_.accept("=") ? in_.expression() : nullptr});
    }
  }

  void function_body(Statement& node, std::string_view ender) {
    const int varargs_before = in_.varargs_reads();
    const int kwargs_before = in_.kwargs_reads();
    const bool was_in_loop = std::exchange(in_loop_, false);
    node.body = block(ender);
    in_.expect(ender);
    in_loop_ = was_in_loop;
    node.reads_varargs = in_.varargs_reads() > varargs_before;
    node.reads_kwargs = in_.kwargs_reads() > kwargs_before;
  }

  ExpressionParser in_;
  bool in_loop_ = false;
};

}  // namespace

Body parse(std::string_view source) { return StatementParser(source).statements(""); }

}  // namespace caravan::jinja
