#include <algorithm>
#include <map>

#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/loop.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/template.h"
#include "text/jinja/text_builder.h"

namespace caravan::jinja {
namespace {

// Owned by the statement that opened it, so a scope never outlives its parent.
struct Scope {
  const Scope* parent = nullptr;
  std::map<std::string_view, Value> variables;  // the names belong to the template
};

using ScopePtr = std::shared_ptr<Scope>;

enum class Flow : uint8_t { kNext, kBreak, kContinue };

ScopePtr open_scope(const Scope* parent) {
  spend(2);
  auto scope = std::make_shared<Scope>();
  scope->parent = parent;
  return scope;
}

class Evaluator {
 public:
  Evaluator(const Dict& variables, std::time_t now) : variables_(variables) {
    add_global_functions(*globals_, now);
    globals_->set("namespace", Value::function([this](Arguments& arguments) {
                    return Value(Kind::kNamespace, namespaces_.emplace_back(dict_from_arguments(arguments)));
                  }));
  }

  Evaluator(const Evaluator&) = delete;
  Evaluator& operator=(const Evaluator&) = delete;

  // Namespaces can form cycles and long chains, so all are kept until here and emptied before any is freed.
  ~Evaluator() {
    for (const auto& entries : namespaces_) entries->clear();
  }

  int line() const { return line_; }

  Flow run(const Body& body, const ScopePtr& scope, TextBuilder& out) {
    const Descent descent = descend();
    for (const auto& statement : body) {
      spend(1);
      line_ = statement->line;
      if (const Flow flow = execute(*statement, scope, out); flow != Flow::kNext) return flow;
    }
    return Flow::kNext;
  }

 private:
  Descent descend() { return {depth_, kMaxRenderDepth, "macro calls, tags and expressions"}; }

  Flow execute(const Statement& node, const ScopePtr& scope, TextBuilder& out) {
    switch (node.tag) {
      case Tag::kPrint: out.append(to_string(evaluate(*node.value, *scope)).text()); break;
      case Tag::kSet: assign(*node.target, evaluate(*node.value, *scope), *scope); break;
      case Tag::kMacro: scope->variables[node.name] = make_macro(node, scope); break;
      case Tag::kCall: out.append(to_string(call(*node.value, *scope, make_macro(node, scope))).text()); break;
      case Tag::kIf:
      case Tag::kBranch: return run_if(node, scope, out);
      case Tag::kFor: return run_for(node, scope, out);
      case Tag::kCapture: return run_capture(node, scope, out);
      case Tag::kScope: return run_scope(node, scope, out);
      case Tag::kBreak: return Flow::kBreak;
      case Tag::kContinue: return Flow::kContinue;
    }
    return Flow::kNext;
  }

  Flow run_if(const Statement& node, const ScopePtr& scope, TextBuilder& out) {
    for (const auto& branch : node.body) {
      line_ = branch->line;
      if (!branch->condition || evaluate(*branch->condition, *scope).truthy()) return run(branch->body, scope, out);
    }
    return Flow::kNext;
  }

  Flow run_for(const Statement& node, const ScopePtr& scope, TextBuilder& out) {
    const auto condition = [&](const Value& item) {
      const Descent descent = descend();
      const ScopePtr inner = open_scope(scope.get());
      assign(*node.target, item, *inner);
      return evaluate(*node.condition, *inner).truthy();
    };
    const auto loop =
        std::make_shared<Loop>(evaluate(*node.value, *scope), node.condition ? condition : Loop::Condition());
    // Jinja runs `else` unless some pass reached the end of the body.
    bool completed_a_pass = false;
    while (const Value* item = loop->advance()) {
      const ScopePtr inner = open_scope(scope.get());
      inner->variables["loop"] = Value(Kind::kLoop, loop);
      assign(*node.target, *item, *inner);
      const Flow flow = run(node.body, inner, out);
      if (flow == Flow::kBreak) break;
      completed_a_pass = completed_a_pass || flow == Flow::kNext;
    }
    loop->finish();
    return completed_a_pass ? Flow::kNext : run(node.otherwise, open_scope(scope.get()), out);
  }

  Flow run_capture(const Statement& node, const ScopePtr& scope, TextBuilder& out) {
    const ScopePtr inner = open_scope(scope.get());
    TextBuilder captured;
    if (const Flow flow = run(node.body, inner, captured); flow != Flow::kNext) return flow;
    inner->variables[kBlockText] = Value::string(captured.take());
    const Value value = evaluate(*node.value, *inner);
    if (node.target) {
      assign(*node.target, value, *scope);
    } else {
      out.append(to_string(value).text());
    }
    return Flow::kNext;
  }

  Flow run_scope(const Statement& node, const ScopePtr& scope, TextBuilder& out) {
    const ScopePtr inner = open_scope(scope.get());
    for (const auto& [name, value] : node.bindings) inner->variables[name] = evaluate(*value, *scope);
    return run(node.body, inner, out);
  }

  void assign(const Expression& target, const Value& value, Scope& scope) {
    spend(1);
    if (target.op == Op::kVariable) {
      scope.variables[target.name] = value;
    } else if (target.op == Op::kAttribute) {
      const Value owner = evaluate(*target.operands[0], scope);
      if (!owner.is(Kind::kNamespace)) owner.fail_expected("a namespace to assign to");
      owner.entries().set(target.name, value);
    } else {
      const Elements parts(value);
      const size_t count = target.operands.size();
      if (parts.all().size() != count) fail("cannot unpack {} values into {}", parts.all().size(), count);
      for (size_t i = 0; i < count; ++i) assign(*target.operands[i], parts.all()[i], scope);
    }
  }

  Value make_macro(const Statement& node, const ScopePtr& scope) {
    return Value::function([this, &node, home = std::weak_ptr(scope)](Arguments& arguments) {
      const Descent descent = descend();
      const ScopePtr parent = home.lock();
      if (!parent) fail("calling '{}' after the block that defined it has ended is not supported", node.name);
      const ScopePtr inner = open_scope(parent.get());
      bind_parameters(node, arguments, *inner);
      const int calling_line = line_;
      TextBuilder out;
      run(node.body, inner, out);
      line_ = calling_line;
      return Value::string(out.take());
    });
  }

  void bind_parameters(const Statement& macro, const Arguments& arguments, Scope& scope) {
    const std::vector<Binding>& parameters = macro.bindings;
    const size_t given = std::min(arguments.positional.size(), parameters.size());
    for (size_t i = 0; i < given; ++i) scope.variables[parameters[i].name] = arguments.positional[i];
    if (macro.reads_varargs) {
      scope.variables["varargs"] = Value::sequence(Kind::kTuple, arguments.after(given).positional);
    } else if (given < arguments.positional.size()) {
      fail("'{}' takes at most {} arguments", macro.name, parameters.size());
    }

    const auto others = Dict::make();
    for (const auto& [name, value] : arguments.named) {
      spend(1 + parameters.size());
      size_t i = given;
      while (i < parameters.size() && parameters[i].name != name) ++i;
      if (i < parameters.size()) {
        scope.variables[parameters[i].name] = value;
      } else if (name == "caller") {
        scope.variables["caller"] = value;
      } else if (macro.reads_kwargs) {
        others->set(name, value);
      } else {
        fail("'{}' has no parameter '{}' left to fill", macro.name, name);
      }
    }
    if (macro.reads_kwargs) scope.variables["kwargs"] = Value::dict(others);

    for (const auto& [name, fallback] : parameters) {
      spend(1);
      if (scope.variables.contains(name)) continue;
      Value value = fallback ? evaluate(*fallback, scope) : Value::undefined("'" + name + "' was not given");
      scope.variables[name] = std::move(value);
    }
  }

  Value look_up(const std::string& name, const Scope& innermost) const {
    for (const Scope* scope = &innermost; scope; scope = scope->parent) {
      spend(1);
      if (const auto found = scope->variables.find(name); found != scope->variables.end()) return found->second;
    }
    if (const Value* value = variables_.find(name)) return *value;
    if (const Value* value = globals_->find(name)) return *value;
    return Value::undefined("'" + name + "' is undefined");
  }

  Value evaluate(const Expression& node, const Scope& scope) {
    spend(1);
    if (node.op == Op::kConstant) return node.constant;
    if (node.op == Op::kVariable) return look_up(node.name, scope);
    const Descent descent = descend();
    if (node.op == Op::kList || node.op == Op::kTuple || node.op == Op::kDict) return collect(node, scope);
    if (node.op == Op::kCall) return call(node, scope, {});
    if (node.op == Op::kConditional) {
      if (evaluate(*node.operands[1], scope).truthy()) return evaluate(*node.operands[0], scope);
      if (node.operands.size() == 3) return evaluate(*node.operands[2], scope);
      return Value::undefined("an inline 'if' was false and has no 'else'");
    }
    return apply(node, evaluate(*node.operands[0], scope), scope);
  }

  // The operations that start by evaluating their first operand.
  Value apply(const Expression& node, const Value& first, const Scope& scope) {
    const auto operand = [&](size_t index) { return evaluate(*node.operands[index], scope); };
    switch (node.op) {
      case Op::kAttribute: return get_attribute(first, node.name);
      case Op::kItem: return get_item(first, operand(1));
      case Op::kSlice: return get_slice(first, operand(1), operand(2), operand(3));
      case Op::kNot: return Value::boolean(!first.truthy());
      case Op::kSign: return node.name == "-" ? negate(first) : calculate("*", Value::integer(1), first);
      case Op::kArithmetic: return calculate(node.name, first, operand(1));
      case Op::kConcatenate: return concatenate(first, operand(1));
      case Op::kAnd: return first.truthy() ? operand(1) : first;
      case Op::kOr: return first.truthy() ? first : operand(1);
      case Op::kCompare: return Value::boolean(compare_chain(node, first, scope));
      default: {
        Arguments arguments = gather_arguments(node, scope);
        if (node.op == Op::kFilter) return apply_filter(node.name, first, arguments);
        return Value::boolean(apply_test(node.name, first, arguments));
      }
    }
  }

  static Value concatenate(const Value& left, const Value& right) {
    TextBuilder out;
    out.append(to_string(left).text());
    out.append(to_string(right).text());
    return Value::string(out.take());
  }

  bool compare_chain(const Expression& node, Value left, const Scope& scope) {
    for (size_t i = 1; i < node.operands.size(); ++i) {
      Value right = evaluate(*node.operands[i], scope);
      if (!compare(node.operands[i]->label, left, right)) return false;
      left = std::move(right);
    }
    return true;
  }

  Value collect(const Expression& node, const Scope& scope) {
    Reservation memory;
    memory.grow(node.operands.size() * sizeof(Value));
    std::vector<Value> items;
    items.reserve(node.operands.size());
    for (const auto& operand : node.operands) items.push_back(evaluate(*operand, scope));
    if (node.op != Op::kDict)
      return Value::sequence(node.op == Op::kList ? Kind::kList : Kind::kTuple, std::move(items));
    auto entries = Dict::make();
    for (size_t i = 0; i < items.size(); i += 2) entries->set(items[i], items[i + 1]);
    return Value::dict(std::move(entries));
  }

  // `caller` is the body of a `call` block, or none.
  Value call(const Expression& node, const Scope& scope, const Value& caller) {
    const Value function = evaluate(*node.operands[0], scope);
    Arguments arguments = gather_arguments(node, scope);
    if (!caller.is(Kind::kNone)) arguments.named.push_back({"caller", caller});
    return function.call(arguments);
  }

  Arguments gather_arguments(const Expression& node, const Scope& scope) {
    Arguments arguments;
    for (size_t i = 1; i < node.operands.size(); ++i) {
      const std::string& label = node.operands[i]->label;
      Value value = evaluate(*node.operands[i], scope);
      if (label.empty()) {
        arguments.positional.push_back(std::move(value));
      } else {
        arguments.named.push_back({label, std::move(value)});
      }
    }
    return arguments;
  }

  const Dict& variables_;
  std::shared_ptr<Dict> globals_ = Dict::make();
  std::vector<std::shared_ptr<Dict>> namespaces_;
  int depth_ = 0;
  int line_ = 1;
};

}  // namespace

MarkedText Template::render(const Dict& variables, std::time_t now, const Limits& limits) const {
  Budget budget(limits);
  Evaluator evaluator(variables, now);
  TextBuilder out;
  try {
    evaluator.run(body_, open_scope(nullptr), out);
  } catch (const Refusal&) {
    throw;
  } catch (const LimitError&) {
    throw;
  } catch (const Error& error) {
    fail("line {}: {}", evaluator.line(), error.what());
  }
  return out.take();
}

}  // namespace caravan::jinja
