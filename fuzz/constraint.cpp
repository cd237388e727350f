#include <nlohmann/json.hpp>

#include "chat/tiny_vocabulary.h"
#include "harness.h"
#include "targets.h"
#include "text/grammar/matcher.h"
#include "text/grammar/schema.h"

namespace caravan::fuzz {
namespace {

enum class Source : uint8_t { gbnf, pattern, schema, lax_schema, xml_schema, gemma_schema, count };

constexpr size_t kSteps = 24;

std::string to_gbnf(Source kind, std::string_view source) {
  if (kind == Source::gbnf) return std::string(source);
  Json schema = parse_json(kind == Source::pattern ? R"({"type": "string", "pattern": ""})" : source, "the schema");
  if (kind == Source::pattern) schema.back() = source;
  if (kind <= Source::schema) return schema_to_gbnf(schema);
  const Notation notations[] = {Notation::json, Notation::xml, Notation::gemma};
  const Notation notation = notations[static_cast<int>(kind) - static_cast<int>(Source::lax_schema)];
  if (notation == Notation::xml) property_types(schema);
  return schema_to_gbnf(schema, "root", Unenforced::ignore, {notation, "<[3]>"});
}

void check_json(const std::string& text) {
  try {
    parse_json(text, "the text");
  } catch (const Error& error) {
    require(std::string_view(error.what()).find("overflow") != std::string_view::npos, "a schema's texts are JSON");
  }
}

// Takes one of the allowed tokens at each step, which `choices` picks.
void walk(const Grammar& grammar, std::string_view choices, bool writes_json) {
  static const TinyVocabulary vocabulary({}, {"\":", "\"}", "true", "12", "é", "ab"});
  static const std::shared_ptr<const TokenIndex> tokens = index_tokens(vocabulary.tokenizer);
  Matcher matcher(grammar, tokens);
  std::string text;
  const Token first_byte = vocabulary.id("<0x00>");
  for (size_t step = 0; step < kSteps; ++step) {
    std::vector<float> logits(vocabulary.tokenizer.size());
    matcher.mask(logits, -1);
    const size_t choice = step < choices.size() ? static_cast<uint8_t>(choices[step]) : 0;
    auto token = static_cast<Token>((choice + first_byte) % logits.size());
    if (logits[token] != 0) require(!matcher.accept(token), "a masked token is refused");
    while (logits[token] != 0) token = static_cast<Token>((token + 1) % logits.size());
    require(matcher.accept(token), "a token that the mask leaves is accepted");
    if (vocabulary.tokenizer.is_control(token)) return;
    text += vocabulary.tokenizer.piece(token);
    if (writes_json && matcher.is_complete()) check_json(text);
  }
}

}  // namespace

void constraint(std::string_view input) {
  const auto kind = static_cast<Source>(take_choice(input, static_cast<size_t>(Source::count)));
  const std::vector<std::string_view> parts = parts_of(input);
  succeeds([&] {
    const bool writes_json = kind != Source::gbnf && kind < Source::xml_schema;
    walk(Grammar::from_gbnf(to_gbnf(kind, parts.front())), parts.back(), writes_json);
  });
}

}  // namespace caravan::fuzz
