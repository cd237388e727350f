#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <set>

#include "text/grammar/sample_vocabulary.h"
#include "text/unicode.h"

namespace caravan {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsSupersetOf;
using testing::Not;
using Texts = std::vector<std::string>;

void expect_language(const std::string& source, const Texts& good, const Texts& bad) {
  const Grammar grammar = Grammar::from_gbnf(source);
  for (const std::string& text : good) EXPECT_TRUE(matches(grammar, text)) << source << " on " << text;
  for (const std::string& text : bad) EXPECT_FALSE(matches(grammar, text)) << source << " on " << text;
}

std::string gbnf_refusal(const std::string& source) {
  return refusal([&] { Grammar::from_gbnf(source); });
}

TEST(Gbnf, ReadsLiteralsClassesAndEscapes) {
  expect_language(R"(root ::= "a\n\"\\\x41\u00e9\U0001F42A#")", {"a\n\"\\Aé🐪#"}, {"a", ""});
  expect_language(R"(root ::= [a-c\]ぁ-ゟ-])", {"b", "]", "の", "-"}, {"d", "ア", "ab"});
  expect_language(R"(root ::= [^\né])", {"a", "è", "🐪"}, {"\n", "é", "\xC3"});
  expect_language("root ::= .", {"\x7F", "\xED\x9F\xBF", "\xF4\x8F\xBF\xBF"},
                  {"\x80", "\xC0\x80", "\xE0\x9F\xBF", "\xED\xA0\x80", "\xF0\x8F\xBF\xBF", "\xF4\x90\x80\x80"});
}

TEST(Gbnf, ReadsEveryLayout) {
  expect_language(
      "\xEF\xBB\xBF# note\r\nroot ::=\r\n  a-1 | # one\r\n  ( \"b\" # two\r\n \"c\" )\r\n  | \"d\" gap\r\n"
      "gap ::= | \" \" |\r\n\r\na-1 ::= \"a\" { 1 , 2 }",
      {"a", "aa", "bc", "d", "d "}, {"", "b", "aaa"});
}

TEST(Gbnf, CountsWithoutGrowing) {
  expect_language(R"(root ::= "ab"{2,} "c"{,2})", {"abab", "abababcc"}, {"ab", "ababccc"});
  expect_language(R"(root ::= (("a"{1000}){1000}){0,1000000000} "b")", {"b"}, {times("a", 5000) + "b"});
  expect_language("root ::= [a-z]{5000,9000}", {times("a", 5000), times("a", 9000)},
                  {times("a", 4999), times("a", 9001)});
}

TEST(Gbnf, NamesTheLineAndTheFault) {
  for (const auto& [source, message] : std::vector<std::pair<std::string, std::string>>{
           {"", "no rule named root"},
           {"root ::= a\n\na ::= b", "line 3: the rule b is not defined"},
           {"root ::= \"a\"\nroot ::= \"b\"", "line 2: the rule root was defined on line 1"},
           {"root = \"a\"", "line 1: expected ::="},
           {"\nroot ::= \"a\n\n", "line 2: the closing \" is missing"},
           {"root ::= [a-", "the closing ] is missing"},
           {"root ::= (\"a\"\n", "the ) of the group from line 1"},
           {"root ::= 'a'", "at 'a'"},
           {"root ::= \"\\q\"", "after the backslash"},
           {"root ::= \"\\u12\"", "4 hexadecimal digits"},
           {"root ::= \"\\uD800\"", "surrogate"},
           {"root ::= [z-a]", "backwards"},
           {"root ::= \"a\"{3,2}", "backwards"},
           {"root ::= \"a\"{99999999999}", "a number from 0 to"},
           {"root ::= <[1", "expected ]>"},
           {"\nroot ::= \"\xFF\"", "line 2: the text is not UTF-8"},
           {"root ::= sum\nsum ::= sum \"+\" | \"1\"", "line 2: the rule sum is left-recursive"},
           {"root ::= \"x\"? b\nb ::= (root \"y\"){2,3} | \"z\"", "left-recursive"},
           {"root ::= \"a\" root", "matches no text"},
           {"root ::= " + times("(", 100'000), "nested more than 100"},
           {"root ::= \"a\"" + times("*", 100'000), "repetition signs"},
           {"root ::= " + times(".", 100'000), "too large"},
           {"root ::= " + times("|", 1'000'000), "too large"},
           {"root ::= " + times("<[1]>", 5000), "more than 4096 tokens"},
           {times(" ", 3 << 20), "too large"}}) {
    EXPECT_THAT(gbnf_refusal(source), HasSubstr(message)) << source.substr(0, 60);
  }
}

TEST(Gbnf, FollowsLongChainsAndDeepTextsWithoutRecursion) {
  std::string chain = "root ::= r0\nr20000 ::= \"a\"\n";
  for (int rule = 0; rule < 20'000; ++rule) chain += fmt::format("r{} ::= r{}\n", rule, rule + 1);
  expect_language(chain, {"a"}, {""});
  expect_language(R"x(root ::= "(" root ")" | "")x", {times("(", 3000) + times(")", 3000)}, {times("(", 3000) + ")"});
  expect_language(R"(root ::= [a-z] root | "")", {times("a", 200'000)}, {});
}

TEST(Matcher, AmbiguityDoesNotMultiply) {
  expect_language(R"(root ::= "a" root "b" | "a" root "c" | "")", {times("a", 200) + times("bc", 100)}, {"abc"});
  expect_language(R"(root ::= (("a"*)* | "a"?{5,9})* "b")", {times("a", 500) + "b"}, {"a"});
}

TEST(Matcher, GivesUpPastItsLimits) {
  Matcher deep = matcher_for(Grammar::from_gbnf(R"x(root ::= "(" root ")" | "")x"));
  EXPECT_THAT(refusal([&] { deep.accept(times("(", 1'000'000)); }), HasSubstr("less deeply nested"));
  Matcher wide = matcher_for(Grammar::from_gbnf("root ::= ((((.{1,99}){1,99}){1,99}){1,99}){1,99}"));
  EXPECT_THAT(refusal([&] { wide.accept(times("a", 5000)); }), HasSubstr("less ambiguous"));
}

TEST(Matcher, NeverEntersADeadEnd) {
  Matcher matcher = matcher_for(Grammar::from_gbnf("root ::= \"x\" | \"y\" loop | \"z\" []\nloop ::= \"y\" loop"));
  EXPECT_THAT(allowed_tokens(matcher), ElementsAre(token("<0x78>")));
}

TEST(Matcher, TakesACharacterInPartsAndEndsOnlyWhenComplete) {
  Matcher matcher = matcher_for(Grammar::from_gbnf("root ::= \"é\""));
  EXPECT_THAT(allowed_tokens(matcher), ElementsAre(token("<0xC3>"), token("é")));
  EXPECT_FALSE(matcher.accept("éa"));
  EXPECT_FALSE(matcher.accept(-1));
  EXPECT_TRUE(matcher.accept(token("<0xC3>")));
  EXPECT_FALSE(matcher.accept(token("</s>")));
  EXPECT_TRUE(matcher.accept(token("<0xA9>")));
  EXPECT_EQ(allowed_tokens(matcher).size(), sample_tokenizer().special().end.size());
  EXPECT_TRUE(matcher.accept(token("</s>")));
}

TEST(Matcher, DropsOnlyTheSpaceThatTheDecoderDrops) {
  const Grammar grammar = Grammar::from_gbnf(R"(root ::= "{"+)");
  EXPECT_FALSE(matcher_for(grammar).accept(token("▁{")));
  Matcher matcher = matcher_for(grammar, TextPlace::start);
  EXPECT_THAT(allowed_tokens(matcher), ElementsAre(token("<0x20>"), token("<0x7B>"), token("▁"), token("▁{")));
  EXPECT_TRUE(matcher.accept(token("▁{")));
  EXPECT_FALSE(matcher.accept(token("▁{")));
  EXPECT_FALSE(matcher_for(Grammar::from_gbnf(R"(root ::= " Hello")"), TextPlace::start).accept(token("▁Hello")));
}

TEST(Matcher, MatchesNamedTokensWholeAndOnlyWhereNamed) {
  Matcher matcher = matcher_for(Grammar::from_gbnf("root ::= <think> !<[6]>* </think> .* <call>"));
  EXPECT_THAT(allowed_tokens(matcher), ElementsAre(token("<think>")));
  EXPECT_FALSE(matcher.accept("<think>"));
  EXPECT_TRUE(matcher.accept(token("<think>")));
  EXPECT_THAT(allowed_tokens(matcher), IsSupersetOf({token("abc"), token("</think>"), token("<call>")}));
  EXPECT_THAT(allowed_tokens(matcher), Not(Contains(token("<|note|>"))));
  EXPECT_TRUE(matcher.accept(token("</think>")));
  EXPECT_TRUE(matcher.accept(token("<call>")));
  EXPECT_TRUE(matcher.is_complete());
  EXPECT_FALSE(matcher.accept(token("a")));

  EXPECT_THAT(refusal([] { matcher_for(Grammar::from_gbnf("root ::= <[1,5-9999]>")); }), HasSubstr("token 9999"));
  EXPECT_THAT(refusal([] { matcher_for(Grammar::from_gbnf("root ::= <none>")); }), HasSubstr("<none>"));
}

TEST(Matcher, MaskEqualsTryingEachToken) {
  std::mt19937 random(1);
  for (const char* source : {R"(root ::= "\"" [^"\\]{3,18} "\"")", "root ::= .*", "root ::= [a-zA-Z ]{0,17} [0-9é]",
                             "root ::= [^b]{1,20}", "root ::= .{2} [^é] .", R"x(root ::= "(" root ")" root | "ab"?)x",
                             "root ::= (!<[4,270-280]> | \"a\" <[4]> | [b-z]+ <call>)+", "root ::= .* \"a\" .{3}"}) {
    const Grammar grammar = Grammar::from_gbnf(source);
    for (const TextPlace place : {TextPlace::middle, TextPlace::start}) {
      Matcher matcher = matcher_for(grammar, place);
      std::vector<Token> history;
      for (int step = 0; step < 12; ++step) {
        std::vector<Token> expected;
        for (Token id = 0; id < sample_tokenizer().size(); ++id) {
          Matcher fresh = matcher_for(grammar, place);
          for (const Token earlier : history) fresh.accept(earlier);
          if (fresh.accept(id)) expected.push_back(id);
        }
        ASSERT_EQ(allowed_tokens(matcher), expected) << source << " after " << sample_tokenizer().decode(history);
        history.push_back(expected[random() % expected.size()]);
        ASSERT_TRUE(matcher.accept(history.back()));
      }
    }
  }
}

TEST(Matcher, MasksStayRightWhenItForgets) {
  Matcher matcher = matcher_for(Grammar::from_gbnf("root ::= .{0,3000}"));
  for (int left = 3000; left > 0; --left) {
    ASSERT_EQ(std::ranges::count(allowed_tokens(matcher), token("abab")), left >= 4) << left;
    ASSERT_TRUE(matcher.accept(token("é")));
  }
  EXPECT_FALSE(matcher.accept(token("a")));
}

TEST(Matcher, WalksGiveValidUtf8ThatTheGrammarAccepts) {
  std::mt19937 random(2);
  const Grammar grammar = Grammar::from_gbnf("root ::= ([^a-y] | [\\u07F0-\\U00010010] \"a\"){1,9}");
  for (int walk = 0; walk < 200; ++walk) {
    const std::string text = random_text(grammar, random).value();
    EXPECT_EQ(unicode::valid_prefix(text), text.size());
    EXPECT_TRUE(matches(grammar, text));
  }
}

// A random expression, as GBNF and as a function from the rules' languages to its own, cut to short texts.
constexpr size_t kLongestText = 5;
using Language = std::set<std::string>;
struct RandomExpression {
  std::string source;
  std::function<Language(const std::vector<Language>&)> language;
};

Language joined(const Language& heads, const Language& tails) {
  Language result;
  for (const std::string& head : heads) {
    for (const std::string& tail : tails) {
      if (head.size() + tail.size() <= kLongestText) result.insert(head + tail);
    }
  }
  return result;
}

RandomExpression random_expression(std::mt19937& random, int depth) {
  const size_t kind = depth == 0 ? random() % 2 : 1 + random() % 5;
  if (kind == 0) {
    const std::string text = Texts{"", "a", "b", "ab"}[random() % 4];
    return {"\"" + text + "\"", [=](const auto&) { return Language{text}; }};
  }
  if (kind == 1) {
    const size_t rule = random() % 3;
    return {fmt::format("r{}", rule), [=](const auto& rules) { return rules[rule]; }};
  }
  const RandomExpression one = random_expression(random, depth - 1);
  if (kind == 2) {
    const size_t least = random() % 3, more = random() % 4;
    return {fmt::format("({}){{{},{}}}", one.source, least, more == 3 ? "" : std::to_string(least + more)),
            [=](const auto& rules) {
              Language result, run = {""}, body = one.language(rules);
              for (size_t count = 0; count <= least + (more == 3 ? kLongestText : more); ++count) {
                if (count >= least) result.insert(run.begin(), run.end());
                run = joined(run, body);
              }
              return result;
            }};
  }
  const RandomExpression other = random_expression(random, depth - 1);
  return {fmt::format("({} {} {})", one.source, kind == 3 ? "|" : "\"b\"", other.source), [=](const auto& rules) {
            Language result = one.language(rules);
            if (kind != 3) return joined(joined(result, {"b"}), other.language(rules));
            result.merge(other.language(rules));
            return result;
          }};
}

TEST(Matcher, AgreesWithListingTheLanguageOfRandomGrammars) {
  Language texts = {""};
  for (size_t length = 0; length < kLongestText; ++length) texts = joined(texts, {"", "a", "b"});
  std::mt19937 random(3);
  for (int checked = 0; checked < 150;) {
    std::vector<RandomExpression> rules;
    std::string source = "root ::= r0\n";
    for (int rule = 0; rule < 3; ++rule) {
      source += fmt::format("r{} ::= {}\n", rule, rules.emplace_back(random_expression(random, 3)).source);
    }
    const std::string message = gbnf_refusal(source);
    if (message.find("left-recursive") != std::string::npos) continue;
    std::vector<Language> languages(3), earlier;
    while (languages != earlier) {
      earlier = languages;
      for (int rule = 0; rule < 3; ++rule) languages[rule] = rules[rule].language(earlier);
    }
    if (message.find("matches no text") != std::string::npos) {
      ASSERT_TRUE(languages[0].empty()) << source;
      continue;
    }
    const Grammar grammar = Grammar::from_gbnf(source);
    for (const std::string& text : texts)
      ASSERT_EQ(matches(grammar, text), languages[0].contains(text)) << source << text;
    checked += !languages[0].empty();
  }
}

}  // namespace
}  // namespace caravan
