#pragma once

#include "text/jinja/value.h"

namespace caravan::jinja {

// The comments list the operands.
enum class Op : uint8_t {
  kConstant,
  kVariable,
  kList,         // items...
  kTuple,        // items...
  kDict,         // key, value, key, value...
  kAttribute,    // owner
  kItem,         // owner, key
  kSlice,        // owner, start, stop, step
  kCall,         // function, arguments...
  kFilter,       // subject, arguments...
  kTest,         // subject, arguments...
  kNot,          // operand
  kSign,         // operand
  kArithmetic,   // left, right
  kConcatenate,  // left, right
  kAnd,          // left, right
  kOr,           // left, right
  kCompare,      // first, others...
  kConditional,  // then, condition, and perhaps otherwise
};

struct Expression;
using ExpressionPtr = std::unique_ptr<Expression>;

struct Expression {
  Op op = Op::kConstant;
  int height = 0;
  // In its parent: an argument's keyword, or the operator before an operand of kCompare.
  std::string label;
  std::string name;  // of the variable, attribute, filter, test or operator
  Value constant;
  std::vector<ExpressionPtr> operands;
};

// The variable through which a `set` or `filter` block hands its text to its filters. No template can spell it.
constexpr std::string_view kBlockText = "(block)";

enum class Tag : uint8_t {
  kPrint,    // value
  kIf,       // body, made of kBranch
  kBranch,   // condition (null for `else`), body
  kFor,      // target, value, condition (may be null), body, otherwise
  kSet,      // target, value
  kCapture,  // body, value, target (null to print)
  kScope,    // bindings, body
  kMacro,    // name, bindings, body
  kCall,     // value, bindings, body
  kBreak,
  kContinue,
};

struct Binding {
  std::string name;
  ExpressionPtr value;  // null for a parameter without a default
};

struct Statement;
using Body = std::vector<std::unique_ptr<Statement>>;

struct Statement {
  Tag tag = Tag::kPrint;
  int line = 0;
  std::string name;
  ExpressionPtr target;
  ExpressionPtr value;
  ExpressionPtr condition;
  std::vector<Binding> bindings;
  Body body;
  Body otherwise;
  // A macro accepts extra arguments only if its body reads `varargs` or `kwargs`.
  bool reads_varargs = false;
  bool reads_kwargs = false;
};

// Errors give the line.
Body parse(std::string_view source);

}  // namespace caravan::jinja
