#include "text/grammar/schema.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "text/grammar/sample_vocabulary.h"
#include "text/grammar/subschema.h"
#include "text/pattern.h"

namespace caravan {
namespace {

using testing::HasSubstr;
using Texts = std::vector<std::string>;

// Schemas and texts are written here with ' for ".
std::string requoted(std::string text) {
  std::ranges::replace(text, '\'', '"');
  return text;
}

std::string gbnf_for(const std::string& schema, Unenforced unenforced, std::string_view name = "root") {
  return schema_to_gbnf(*grammar::parse_schema(requoted(schema), "the schema"), name, unenforced);
}

Grammar grammar_for(const std::string& schema, Unenforced unenforced = Unenforced::refuse) {
  return Grammar::from_gbnf(gbnf_for(schema, unenforced));
}

void expect_values(const std::string& schema, const Texts& good, const Texts& bad,
                   Unenforced unenforced = Unenforced::refuse) {
  const Grammar grammar = grammar_for(schema, unenforced);
  for (const std::string& text : good) EXPECT_TRUE(matches(grammar, requoted(text))) << schema << " on " << text;
  for (const std::string& text : bad) EXPECT_FALSE(matches(grammar, requoted(text))) << schema << " on " << text;
}

TEST(Schema, AnyJsonInAnyUsualStyle) {
  for (const char* schema : {"{}", "true", "{'title': 'T', 'x-note': 1, '$defs': {'unused': {'if': {}}}}"}) {
    expect_values(schema, {"null", "-1.5e+10", "[]", "{ }", "{'a':[1,{}]}", "{\n  'a': [\n\t\t1, true\n  ]\n}"},
                  {"", "01", "1.", "[1,]", "{'a'}", "1e999", times("9", 19), "[  1]", "[\n\n1]", "1 ", "NaN"});
  }
  expect_values("{'type': 'object'}", {"{}", "{'a': 1, 'b': null}"}, {"[]", "1"});
  expect_values("{'type': ['integer', 'null']}", {"-12", "null"}, {"1.5", "'1'"});
}

TEST(Schema, StringsCountCharactersAndHaveNoLoneSurrogates) {
  expect_values("{'type': 'string', 'minLength': 1, 'maxLength': 2}", {"'é🐪'", R"('\ud83d\uDC2A\n')", R"('\u00e9')"},
                {"''", "'abc'", R"('\ud83d')", R"('\udc2a')", R"('\x')", "'\n'"});
  expect_values("{'pattern': '^[a-z]+$', 'maxLength': 9000}", {"'" + times("a", 9000) + "'"},
                {"'" + times("a", 9001) + "'"});
  expect_values("{'pattern': '^(ab)+$', 'minLength': 3, 'maxLength': 6}", {"'abab'", "'ababab'"},
                {"'ab'", "'abababab'"});
  expect_values(R"({'pattern': '^[\\n\'\\\\]\\x01$'})", {R"('\n\u0001')", R"('\'\u0001')"}, {"''\\u0001'"});
}

TEST(Schema, PatternsAgreeWithPcre) {
  Texts texts = {"a", "b", "1", "."};
  for (size_t index = 0; texts[index].size() < 4; ++index) {
    for (const char letter : std::string("ab1.")) texts.push_back(texts[index] + letter);
  }
  for (const std::string pattern :
       {"ab", "^a", "b$", "^a|b$", "^(a|ab)*1?$", R"(^\d{2,}\.\w?$)", "^[^a.]+?$", "^(?:a{2}|[1-b]){1,2}$", "(^a|1)b",
        R"(^(?!\.)(?!.*\.\.)[a.]*$)", R"(^(?=.*\d)(?=.*a).{3,}$)", R"(^(?!^[.]*$)1*\.?\d*$)", "a(?!b)", "^(a$)?",
        R"(^[\s\S]\D$)", "^(?<name>a|)+b{$|^1", R"(^[\d.-]\x61)"}) {
    const Grammar grammar = grammar_for("{'pattern': " + grammar::json_string(pattern) + "}");
    // Pattern reports no empty match, so this one takes a character.
    const Pattern reference = Pattern::regex("\\A(?=.*?(?:" + pattern + ")).");
    for (const std::string& text : texts) {
      bool is_found = false;
      reference.for_each_match(text, [&](ByteRange) { is_found = true; });
      ASSERT_EQ(matches(grammar, '"' + text + '"'), is_found) << pattern << " on " << text;
    }
  }
  expect_values(R"({'pattern': '^\\w\\D\\S$'})", {"'aéé'"}, {"'éaa'", "'a٣a'", "'aa\u00A0'"});
}

TEST(Schema, Formats) {
  expect_values("{'format': 'date'}", {"'2024-02-29'", "'2000-02-29'", "'1999-12-31'"},
                {"'2023-02-29'", "'1900-02-29'", "'2024-04-31'", "'0000-01-01'", "'2024-13-01'", "1"});
  expect_values("{'format': 'date-time'}", {"'2024-01-02T23:59:59.25+05:30'"}, {"'2024-01-02T24:00:00Z'"});
  expect_values("{'format': 'duration'}", {"'P1Y2M3DT4H5M6S'", "'PT30M'", "'P2W'"}, {"'P'", "'P1DT'"});
  expect_values("{'format': 'email'}", {"'a.b+c@mail.example.org'"}, {"'a..b@c.org'", "'a@b'"});
  expect_values("{'format': 'ipv4'}", {"'10.0.0.255'"}, {"'1.2.3.256'", "'1.2.3.04'"});
  expect_values("{'format': 'ipv6'}", {"'::'", "'fe80::1'", "'1:2:3:4:5:6:7:8'"}, {"'1::2::3'", "'1:2:3:4::5:6:7:8'"});
  expect_values("{'format': 'uri', 'maxLength': 2083}", {"'https://example.org:8080/" + times("a/", 50) + "?q=%20#b'"},
                {"'example.org'", "'https://a b'"});
  expect_values("{'format': 'uri'}", {"'file:///a/b'", "'mailto:a@b.org'"}, {"'a b'"}, Unenforced::ignore);
}

TEST(Schema, BoundsAgreeWithArithmetic) {
  std::mt19937 random(4);
  const auto decimal = [](int hundredths) { return grammar::decimal_of(hundredths / 100.0); };
  for (int round = 0; round < 40; ++round) {
    const int unit = std::array{1, 10, 100}[random() % 3];
    const int low = (static_cast<int>(random() % 240) - 140) * unit;
    const int high = low + 700 + static_cast<int>(random() % 140) * unit;
    const int step = std::array{1, 5, 25, 150, 300, 1}[random() % 6];
    const bool is_whole = random() % 2 == 0, is_strict = random() % 2 == 0;
    const std::string schema = fmt::format("{{'type': '{}', '{}': {}, '{}': {}{}}}", is_whole ? "integer" : "number",
                                           is_strict ? "exclusiveMinimum" : "minimum", decimal(low),
                                           is_strict ? "exclusiveMaximum" : "maximum", decimal(high),
                                           step == 1 ? "" : ", 'multipleOf': " + decimal(step));
    const Grammar grammar = grammar_for(schema);
    for (int trial = 0; trial < 200; ++trial) {
      const int offset = (static_cast<int>(random() % 21) - 10) * std::array{1, 10, 100, 1000}[random() % 4];
      const int value = std::array{low, high, 0}[random() % 3] + offset;
      const bool fits =
          value >= low + is_strict && value <= high - is_strict && value % step == 0 && (!is_whole || value % 100 == 0);
      ASSERT_EQ(matches(grammar, decimal(value)), fits) << schema << " on " << decimal(value);
    }
  }
}

TEST(Schema, BoundsHoldAtTheEdgesOfMachineNumbers) {
  expect_values("{'exclusiveMinimum': 0, 'exclusiveMaximum': 1}", {"0.5", "0.00001"},
                {"0", "0.0", "-0", "1.0", "0.99999999999999999"});
  expect_values("{'type': 'integer', 'minimum': 9223372036854775806, 'maximum': 9223372036854775807}",
                {"9223372036854775807"}, {"9223372036854775805", "9223372036854775808"});
  expect_values("{'minimum': 1e30, 'maximum': 1.7976931348623157e308}", {"2" + times("0", 30)}, {"1"});
  expect_values("{'type': 'integer', 'minimum': 1, 'exclusiveMinimum': true, 'multipleOf': 1000}", {"3000"},
                {"0", "300"});
}

TEST(Schema, Objects) {
  expect_values(
      "{'properties': {'a': {'type': 'integer'}, 'b\\n': {}, 'c': {}, 'd': false}, 'required': ['c', 'e']}",
      {"{'c':1,'e':2}", "{'a':1,'b\\n':2,'c':3,'e':4}"},
      {"{}", "{'c':1}", "{'a':'','c':1,'e':2}", "{'c':1,'d':1,'e':2}", "{'c':1,'e':2,'f':3}", "{,'c':1,'e':2}"});
  expect_values("{'properties': {'ab': {'type': 'null'}}, 'additionalProperties': {'type': 'integer'}}",
                {"{}", "{'a':1,'abc':2}", "{'ab':null,'':1}"}, {"{'ab':1}", "{'ab':null,'ab':1}", R"({'\u0061b':1})"});
  expect_values("{'patternProperties': {'^a': {'type': 'null'}, 'b$': {'type': 'integer'}}}", {"{'ax':null,'xb':1}"},
                {"{'ab':null}", "{'ab':1}", "{'x':1}"});
  expect_values("{'propertyNames': {'enum': ['a', 'b', 'c']}, 'minProperties': 1, 'maxProperties': 2}",
                {"{'a':1}", "{'c':1,'a':2}"}, {"{}", "{'d':1}", "{'a':1,'b':1,'c':1}"});
  expect_values("{'properties': {'a': {}, 'b': {}, 'c': {}}, 'minProperties': 2, 'maxProperties': 2}",
                {"{'a':1,'c':1}"}, {"{'a':1}", "{'a':1,'b':1,'c':1}"});
  expect_values("{'type': 'object', 'properties': {}}", {"{}"}, {"{'a':1}"});
}

TEST(Schema, Arrays) {
  expect_values("{'items': {'type': 'null'}, 'minItems': 2, 'maxItems': 3}", {"[null,null]", "[null, null, null]"},
                {"[null]", "[null,1]", "[null,null,null,null]"});
  for (const char* schema : {"{'prefixItems': [{'const': 1}, {'const': 2}], 'items': false}",
                             "{'items': [{'const': 1}, {'const': 2}], 'additionalItems': false}"}) {
    expect_values(schema, {"[]", "[1]", "[1,2]"}, {"[2]", "[1,2,3]"});
  }
  expect_values("{'items': {'enum': [1, 2, 1.0, 3]}, 'uniqueItems': true, 'minItems': 1}", {"[2]", "[1,3]"},
                {"[]", "[1,1]"});
  expect_values("{'maxItems': 0}", {"[]"}, {"[1]"});
}

TEST(Schema, ListedValuesMeetTheOtherKeywords) {
  expect_values("{'enum': ['a', 'abc', 'b', 3, 7, null, [1]], 'maxLength': 2, 'pattern': 'a', 'minimum': 5}",
                {"'a'", "7", "null", "[1]"}, {"'abc'", "'b'", "3"});
  expect_values("{'allOf': [{'enum': [1, 2, 'x']}, {'enum': [2, 'x']}], 'type': 'integer'}", {"2"}, {"1", "'x'"});
  expect_values(R"({'const': 'a\'\\\n'})", {R"('a\'\\\n')"}, {"'a'"});
}

TEST(Schema, ReferencesAndUnions) {
  expect_values(
      "{'$ref': '#/$defs/a~1b%20c', '$defs': {'a/b c': {'properties': {'next': {'anyOf': "
      "[{'$ref': '#'}, {'type': 'null'}, {'not': {}}]}}, 'required': ['next']}}}",
      {"{'next':{'next':null}}"}, {"{'next':{}}", "{'next':1}"});
  expect_values(
      "{'allOf': [{'properties': {'a': {'minimum': 1}}}, {'properties': {'a': {'maximum': 2}, 'b': {}}}], "
      "'anyOf': [{'required': ['a']}, {'required': ['b']}]}",
      {"{'a':2}", "{'b':1}", "{'a':1,'b':1}"}, {"{}", "{'a':3}", "{'a':0}"});
  expect_values(
      "{'oneOf': [{'type': 'string'}, {'type': 'object', 'properties': {'k': {'const': 1}, 'a': {}}, "
      "'required': ['k']}, {'type': 'object', 'properties': {'k': {'const': 2}}, 'required': ['k']}]}",
      {"''", "{'k':1,'a':1}", "{'k':2}"}, {"{'k':2,'a':1}", "{}"});
}

std::vector<std::pair<std::string, std::string>> unenforceable_schemas() {
  return {{"{'properties': {'a': {'items': {'contains': {}}}}}", "\"contains\" at #/properties/a/items"},
          {"{'maxlength': 3}", "\"maxlength\" at #"},
          {"{'not': {'type': 'null'}}", "\"not\""},
          {"{'type': 'dict'}", "\"dict\" is none of"},
          {"{'format': 'colour'}", "\"colour\" is not a known format"},
          {"{'minLength': -1}", "whole number"},
          {"{'required': true}", "must be an array"},
          {"{'properties': {'a': 'string'}}", "#/properties/a must be a schema"},
          {"[]", "is an object, not array"},
          {"{'$ref': 'other.json'}", "not a place in this schema"},
          {"{'$ref': '#/$defs/a'}", "nothing at #/$defs/a"},
          {"{'anyOf': [{'$ref': '#'}, {}]}", "leads back to itself"},
          {"{'oneOf': [{'type': 'integer'}, {'type': 'number'}]}", "two of its branches"},
          {"{'type': 'object', 'oneOf': [{'properties': {'k': {'const': 1}}}, {'properties': {'k': {'const': 2}}}]}",
           "two of its branches"},
          {"{'uniqueItems': true}", "\"uniqueItems\""},
          {"{'minProperties': 2}", "\"minProperties\""},
          {"{'multipleOf': 997}", "\"multipleOf\""},
          {"{'multipleOf': 0}", "\"multipleOf\""},
          {"{'const': [1], 'maxItems': 0}", "keywords about its contents"},
          {R"({'pattern': '(a)\\1'})", "\\1 is not supported"},
          {"{'pattern': '(?<=a)b'}", "lookbehind"},
          {"{'pattern': '[a'}", "ends inside a class"},
          {"{'pattern': '" + times("(", 2000) + "'}", "nested more than"},
          {"{'pattern': 'a[ab]{40}$'}", "too complex"},
          {"{'pattern': '^(a{9999}){9999}$'}", "too complex"},
          {"{'allOf': [" + times("{'anyOf': [{}, {}]},", 40) + "{}]}", "alternatives"},
          {"{'prefixItems': [" + times("{},", 30'000) + "{}]}", "more than 20000 parts"},
          {"false", "no value fits"},
          {"{'minimum': 2, 'maximum': 1}", "no value fits"},
          {"{'properties': {'a': {'$ref': '#'}}, 'required': ['a']}", "no value fits"}};
}

TEST(Schema, NamesWhatItCannotEnforce) {
  for (const auto& entry : unenforceable_schemas()) {
    EXPECT_THAT(refusal([&] { grammar_for(entry.first); }), HasSubstr(entry.second)) << entry.first.substr(0, 80);
  }
}

TEST(Schema, EnforcesWhatItCanWhenAskedToIgnoreTheRest) {
  for (const auto& entry : unenforceable_schemas()) EXPECT_NO_THROW(grammar_for(entry.first, Unenforced::ignore));
  expect_values("{'properties': {'a': {'type': 'string', 'maxLength': 1, 'format': 'colour', 'if': {}}}}",
                {"{'a':'x'}"}, {"{'a':'xy'}"}, Unenforced::ignore);
  expect_values("{'properties': {'a': {'type': 'string', 'pattern': 'a[ab]{40}$'}}}", {"{'a':'x'}"}, {"{'a':1}"},
                Unenforced::ignore);
  expect_values("{'type': 'object', '$ref': '#'}", {"{'a':1}"}, {"1"}, Unenforced::ignore);
}

TEST(Schema, SeveralShareOneGrammar) {
  const Grammar grammar =
      Grammar::from_gbnf("root ::= t t-1\n" + gbnf_for("{'type': 'array'}", Unenforced::refuse, "t") +
                         gbnf_for("{'type': 'object'}", Unenforced::refuse, "t-1"));
  EXPECT_TRUE(matches(grammar, "[1]{}"));
  EXPECT_FALSE(matches(grammar, "{}[1]"));
}

TEST(Schema, WalksGiveTextThatAJsonParserReads) {
  std::mt19937 random(5);
  int ended = 0;
  for (const char* schema : {"{}", "{'type': 'object'}", "{'pattern': '^[^a]{3}'}", "{'items': {'minimum': -0.5}}"}) {
    const Grammar grammar = grammar_for(schema);
    for (int walk = 0; walk < 100; ++walk) {
      const std::optional<std::string> text = random_text(grammar, random);
      if (!text) continue;
      ++ended;
      EXPECT_NO_THROW(grammar::parse_schema(*text, "the text")) << *text;
    }
  }
  EXPECT_GT(ended, 350);
}

}  // namespace
}  // namespace caravan
