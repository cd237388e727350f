#include "chat/text_streams.h"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <string>
#include <vector>

#include "base/encoding.h"

namespace caravan {
namespace {

using Chunks = std::vector<std::string>;

template <class Stream>
Chunks stream(Stream filter, const Chunks& input) {
  Chunks output;
  for (const std::string& chunk : input) output.push_back(filter.push(chunk, false));
  output.push_back(filter.push("", true));
  return output;
}

// The reasoning, a bar, and the content.
std::string split(bool opened, const Chunks& input) {
  ReasoningStream filter(opened);
  Delta whole;
  for (size_t i = 0; i <= input.size(); ++i) {
    const Delta delta = i < input.size() ? filter.push(input[i], false) : filter.push("", true);
    whole.reasoning += delta.reasoning;
    whole.text += delta.text;
  }
  return whole.reasoning + "|" + whole.text;
}

std::string join(const Chunks& chunks) {
  std::string text;
  for (const std::string& chunk : chunks) text += chunk;
  return text;
}

size_t number_below(size_t end) { return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<size_t>(0, end)); }

std::string random_text(const Chunks& parts, size_t count) {
  std::string text;
  for (size_t i = 0; i < count; ++i) text += parts[number_below(parts.size())];
  return text;
}

Chunks random_cuts(const std::string& text) {
  Chunks chunks;
  for (size_t at = 0; at < text.size(); at += chunks.back().size()) chunks.push_back(text.substr(at, number_below(5)));
  return chunks;
}

TEST(Utf8Stream, HoldsACharacterUntilItIsWhole) {
  EXPECT_EQ(stream(Utf8Stream(), {"a\xF0\x9F", "\x90", "\xAA!"}), (Chunks{"a", "", "🐪!", ""}));
}

// The example of maximal subparts in chapter 3 of the Unicode standard.
TEST(Utf8Stream, ReplacesInvalidRunsAsTheStandardDoes) {
  EXPECT_EQ(Utf8Stream().push("\x61\xF1\x80\x80\xE1\x80\xC2\x62\x80\x63\x80\xBF\x64", true),
            "a\uFFFD\uFFFD\uFFFDb\uFFFDc\uFFFD\uFFFDd");
  EXPECT_EQ(stream(Utf8Stream(), {"\xE2\x82"}), (Chunks{"", "\uFFFD"}));
}

TEST(Utf8Stream, ChunksAreValidAndJoinToTheWhole) {
  EXPECT_TRUE(rc::check([] {
    const Chunks parts = {"a",    "é",    "語",   "🐪",    "\x80", "\x8F", "\x90", "\xA0",
                          "\xBF", "\xC0", "\xC2", "\xE0", "\xED", "\xF0", "\xF4", "\xF5"};
    const std::string bytes = random_text(parts, 60);
    const Chunks output = stream(Utf8Stream(), random_cuts(bytes));
    for (const std::string& chunk : output) RC_ASSERT(decode_text(chunk, "a chunk") == chunk);
    RC_ASSERT(join(output) == Utf8Stream().push(bytes, true));
  }));
}

TEST(Utf8Stream, KeepsValidText) {
  EXPECT_TRUE(rc::check([] {
    const std::string text =
        random_text({"\x7F", "\u0080", "\u07FF", "\u0800", "\uD7FF", "\U00010000", "\U0010FFFF"}, 9);
    RC_ASSERT(join(stream(Utf8Stream(), random_cuts(text))) == text);
  }));
}

TEST(StopStream, SendsNoPartOfAStopAcrossTokens) {
  EXPECT_EQ(stream(StopStream({"DEFGHIJ"}), {"ABCD", "EFG", "HIJK", "L"}), (Chunks{"ABC", "", "", "", ""}));
}

TEST(StopStream, KeepsWhatPrecedesAStopInsideAToken) {
  EXPECT_EQ(stream(StopStream({"\n"}), {"Why", "?\n", "So"}), (Chunks{"Why", "?", "", ""}));
}

TEST(StopStream, ReleasesHeldText) {
  EXPECT_EQ(stream(StopStream({"DEFGHIJ"}), {"CDE", "x", "DEF"}), (Chunks{"C", "DEx", "", "DEF"}));
}

TEST(StopStream, MatchesAByteByByteSearch) {
  EXPECT_TRUE(rc::check([] {
    const Chunks letters = {"a", "b", "é"};
    const std::string text = random_text(letters, number_below(30));
    const Chunks stops = {random_text(letters, 2 + number_below(4)), random_text(letters, 1 + number_below(6))};
    std::string expected;
    size_t matched = 0;
    for (size_t at = 0; at < text.size() && matched == 0; ++at) {
      expected += text[at];
      for (const std::string& stop : stops) matched = std::max(matched, expected.ends_with(stop) ? stop.size() : 0);
    }
    expected.resize(expected.size() - matched);
    RC_ASSERT(join(stream(StopStream(stops), random_cuts(text))) == expected);
  }));
}

TEST(ReasoningStream, PartsALeadingBlock) {
  EXPECT_EQ(split(false, {"\n<th", "ink>\nSo,\n", "yes.\n</", "think>\n\n", "Yes. "}), "So,\nyes.|Yes. ");
  EXPECT_EQ(split(false, {"<think>\n\n</think>\n\nYes"}), "|Yes");
  EXPECT_EQ(split(false, {"<think>cut </thi"}), "cut </thi|");
}

TEST(ReasoningStream, StartsInsideWhenTheTemplateOpenedIt) {
  EXPECT_EQ(split(true, {"Hmm.", "</think>", "Yes"}), "Hmm.|Yes");
  EXPECT_EQ(split(true, {"<think>", "Hmm.", "</think>", "Yes"}), "Hmm.|Yes");
  EXPECT_EQ(split(true, {"<t"}), "<t|");
}

TEST(ReasoningStream, LeavesTagsInTheContentAlone) {
  EXPECT_EQ(split(false, {" The tag <think> ends at </think>."}), "| The tag <think> ends at </think>.");
  EXPECT_EQ(split(true, {"a</think>b</think>c"}), "a|b</think>c");
  EXPECT_EQ(split(false, {" <thin"}), "| <thin");
}

TEST(ReasoningStream, DoesNotDependOnTheCuts) {
  EXPECT_TRUE(rc::check([](bool opened) {
    const std::string text = random_text({"<think>", "</think>", "<", "</th", " ", "\n", "x"}, number_below(12));
    const Delta whole = ReasoningStream(opened).push(text, true);
    RC_ASSERT(split(opened, random_cuts(text)) == whole.reasoning + "|" + whole.text);
  }));
}

}  // namespace
}  // namespace caravan
