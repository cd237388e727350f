#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/stopwatch.h"
#include "engine/constraint.h"
#include "measure.h"
#include "runtime/loaded_model.h"
#include "text/grammar/matcher.h"
#include "text/grammar/schema.h"
#include "text/grammar/subschema.h"

namespace caravan::bench {
namespace {

constexpr int kRuns = 7;

struct Case {
  std::string name;
  std::string source;  // a schema if it starts with a brace, and otherwise GBNF
  std::string reply;
};

std::vector<Case> cases() {
  const std::string words =
      "The caravan left the oasis before dawn with forty camels and crossed the salt flats while the air was cool";
  const std::string prose = words + ". Zoë, who kept the ledger (3 books, 12.5 kg), wrote \\\"東へ\\\" beside a 🐪. ";
  const std::string story = "\"" + prose + prose + prose + "\"";
  const std::string order = R"({
  "id": "123e4567-e89b-42d3-a456-426614174000",
  "placed": "2024-02-29T13:45:00Z",
  "email": "ada.lovelace@example.org",
  "site": "https://www.example.org/orders/recent?page=2",
  "lines": [{"item": "green tea", "count": 12, "price": 4.25}, {"item": "dates", "count": 3, "price": 11.5}],
  "state": "shipped",
  "note": )" + story + "\n}";
  const std::string order_schema = R"({"type": "object", "required": ["id", "lines"], "properties": {
      "id": {"format": "uuid"}, "placed": {"format": "date-time"}, "email": {"format": "email"},
      "site": {"format": "uri", "maxLength": 2083},
      "lines": {"type": "array", "items": {"properties": {"item": {"maxLength": 40},
          "count": {"type": "integer", "minimum": 1, "maximum": 999}, "price": {"exclusiveMinimum": 0}}}},
      "state": {"enum": ["open", "paid", "shipped"]}, "note": {"type": ["string", "null"]}}})";
  return {{"Free string", R"({"type": "string"})", story},
          {"String with `maxLength`", R"({"type": "string", "maxLength": 600})", story},
          {"Any object", R"({"type": "object"})", order},
          {"Order with formats and bounds", order_schema, order},
          {"Listed and other properties", R"({"properties": {"id": {}, "placed": {}}, "additionalProperties": true})",
           order},
          {"Pattern of words", R"({"pattern": "^[A-Z][a-z]*( [a-z]+){1,40}$"})", "\"" + words + "\""},
          {"GBNF `[^<x]{1,900}`, which no slice fits", "root ::= [^<x]{1,900}", story}};
}

// In milliseconds. Each run has a new matcher, so nothing is known from an earlier one.
struct Run {
  double compile = 0;
  std::vector<double> tokens;
};

Run run(const Case& test, const Tokenizer& tokenizer, const std::shared_ptr<const TokenIndex>& index) {
  const Stopwatch compiling;
  const bool is_schema = test.source.starts_with('{');
  const std::string gbnf = is_schema ? schema_to_gbnf(*grammar::parse_schema(test.source, test.name)) : test.source;
  Matcher matcher(Grammar::from_gbnf(gbnf), index, TextPlace::start);
  Run result = {compiling.seconds() * 1e3};
  std::vector<float> logits;
  for (const Token token : tokenizer.encode({test.reply})) {
    logits.assign(tokenizer.size(), 0);
    const Stopwatch step;
    matcher.mask(logits, kForbidden);
    const bool is_accepted = matcher.accept(token);
    result.tokens.push_back(step.seconds() * 1e3);
    if (!is_accepted || logits[token] == kForbidden) fail("{}: token {} was refused", test.name, result.tokens.size());
  }
  if (!matcher.is_complete()) fail("{}: the reply is not complete", test.name);
  return result;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace

void print_constraint_costs(const std::string& model) {
  const Tokenizer tokenizer = load_tokenizer(model);
  const Stopwatch indexing;
  const std::shared_ptr<const TokenIndex> index = index_tokens(tokenizer);
  fmt::print("{} tokens, indexed in {:.0f} ms and {:.1f} bytes each\n\n", tokenizer.size(), indexing.seconds() * 1e3,
             static_cast<double>(index_bytes(*index)) / tokenizer.size());
  fmt::print("| Constraint | Compile, ms | Tokens | Mean, ms | Slowest token, ms |\n|---|---|---|---|---|\n");
  for (const Case& test : cases()) {
    std::vector<double> compiles;
    std::vector<std::vector<double>> samples;  // [token][run]
    for (int repeat = 0; repeat < kRuns; ++repeat) {
      const Run times = run(test, tokenizer, index);
      compiles.push_back(times.compile);
      samples.resize(times.tokens.size());
      for (size_t token = 0; token < samples.size(); ++token) samples[token].push_back(times.tokens[token]);
    }
    std::vector<double> tokens(samples.size());
    std::ranges::transform(samples, tokens.begin(), median);
    fmt::print("| {} | {:.1f} | {} | {:.2f} | {:.2f} |\n", test.name, median(compiles), tokens.size(),
               std::reduce(tokens.begin(), tokens.end()) / static_cast<double>(tokens.size()),
               std::ranges::max(tokens));
  }
}

}  // namespace caravan::bench
