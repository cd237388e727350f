// The functions that every template can call.

#include "text/jinja/builtins.h"
#include "text/jinja/print.h"
#include "text/jinja/text_builder.h"

namespace caravan::jinja {
namespace {

// The limit of Jinja's sandbox.
constexpr size_t kMaxRangeItems = 100'000;

Value range(Arguments& arguments) {
  arguments.bind("range", "start stop step");
  const bool has_start = arguments.find(1) != nullptr;
  const int64_t stop = arguments.required(has_start ? 1 : 0).as_integer();
  const int64_t step = arguments.integer_or(2, 1);
  if (step == 0) fail("a range's step cannot be zero");
  std::vector<Value> items;
  for (int64_t i = has_start ? arguments.required(0).as_integer() : 0; step > 0 ? i < stop : i > stop;) {
    if (items.size() == kMaxRangeItems) throw LimitError(fmt::format("a range has over {} items", kMaxRangeItems));
    items.push_back(Value::integer(i));
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return Value::sequence(Kind::kRange, std::move(items));
}

Value raise_exception(Arguments& arguments) {
  arguments.bind("raise_exception", "message");
  throw Refusal(to_string(arguments.required(0)).bytes());
}

// One directive at a time, so that the text between them keeps its marks.
Value format_time(const MarkedText& pattern, std::time_t now) {
  std::tm local{};
  localtime_r(&now, &local);
  const std::string& text = pattern.text;
  TextBuilder out;
  size_t copied = 0;
  for (size_t at = text.find('%'); at != std::string::npos; at = text.find('%', copied)) {
    spend(10);
    out.append(pattern, copied, at);
    const std::string directive = text.substr(at, text.compare(at, 2, "%-") == 0 ? 3 : 2);
    if (std::string_view("aAbBcCdDeFGhHIjklmMnpRsStTuUVwWxXyYzZ%").find(directive.back()) == std::string_view::npos) {
      fail("the time format '{}' is not supported", directive);
    }
    std::string field(128, '\0');
    field.resize(std::strftime(field.data(), field.size(), directive.c_str(), &local));
    out.append(field);
    copied = at + directive.size();
  }
  out.append(pattern, copied, text.size());
  return Value::string(out.take());
}

}  // namespace

std::shared_ptr<Dict> dict_from_arguments(const Arguments& arguments) {
  if (arguments.positional.size() > 1) fail("a dict is made from at most one positional argument");
  const Value* source = arguments.positional.empty() ? nullptr : arguments.positional.data();
  auto result = source && source->is(Kind::kDict) ? source->entries().copy() : Dict::make();
  if (source && !source->is(Kind::kDict)) {
    for (const Value& item : Elements(*source)) {
      const Elements pair(item);
      if (pair.all().size() != 2) fail("a dict is made from pairs");
      result->set(pair.all()[0], pair.all()[1]);
    }
  }
  for (const auto& [name, value] : arguments.named) result->set(name, value);
  return result;
}

void add_global_functions(Dict& globals, std::time_t now) {
  globals.set("range", Value::function(range));
  globals.set("raise_exception", Value::function(raise_exception));
  globals.set("dict",
              Value::function([](Arguments& arguments) { return Value::dict(dict_from_arguments(arguments)); }));
  globals.set("strftime_now", Value::function([now](Arguments& arguments) {
                arguments.bind("strftime_now", "format");
                return format_time(arguments.required(0).text(), now);
              }));
  for (const char* name : {"cycler", "joiner", "lipsum"}) {
    globals.set(name,
                Value::function([name](Arguments&) -> Value { fail("the function '{}' is not supported", name); }));
  }
}

}  // namespace caravan::jinja
