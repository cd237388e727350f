#include "chat/call_stream.h"

#include <gmock/gmock.h>

#include <random>

#include "chat/joined_reply.h"
#include "chat/reply_decoder.h"
#include "chat/tiny_vocabulary.h"

namespace caravan {
namespace {

using enum ToolFormat;
using Texts = std::vector<std::string>;

const Texts kNames = {"add", "add_all", "météo"};

struct Case {
  ToolFormat format;
  std::string written;
  std::string summary = written;
  Texts stops = {};
};

JoinedReply decode(const TinyVocabulary& vocabulary, const Case& given, const std::vector<Token>& ids) {
  ReplyDecoder decoder(vocabulary.tokenizer, ReplyStart::message, given.stops, {{syntax_of(given.format), kNames}});
  JoinedReply reply;
  for (const Token id : ids) reply.add(decoder.push(id, false));
  reply.add(decoder.push(vocabulary.id("</s>"), true));
  return reply;
}

// As single bytes, with the tags as control tokens, and as two tokens cut at every position between characters.
void expect_all(const std::vector<Case>& cases) {
  static const TinyVocabulary bytes;
  static const TinyVocabulary tagged(kCallTags);
  for (const Case& given : cases) {
    SCOPED_TRACE(given.written);
    EXPECT_EQ(decode(bytes, given, bytes.spell(given.written)).summary(), given.summary);
    EXPECT_EQ(decode(tagged, given, tagged.spell(given.written)).summary(), given.summary);
    Texts halves;
    for (size_t cut = 1; cut < given.written.size(); ++cut) {
      if ((given.written[cut] & 0xC0) == 0x80) continue;
      halves.insert(halves.end(), {given.written.substr(0, cut), given.written.substr(cut)});
    }
    const TinyVocabulary words({}, halves);
    const Token first = words.tokenizer.size() - static_cast<Token>(halves.size());
    for (Token head = first; head < words.tokenizer.size(); head += 2) {
      ASSERT_EQ(decode(words, given, {head, head + 1}).summary(), given.summary) << halves[head - first];
    }
  }
}

TEST(Calls, InHermesFormat) {
  expect_all({
      {hermes, "<tool_call>\n{\"name\": \"add\", \"arguments\": {\"a\": [1, {}]}}\n</tool_call>\n",
       R"(|add{"a": [1, {}]})"},
      {hermes,
       "Two.\n\n<tool_call>\n{\"name\": \"add_all\", \"arguments\": {}}\n</tool_call>\n"
       "<tool_call>{\"name\":\"météo\",\"arguments\":{\"à\":\"🙂\"}}</tool_call>",
       R"(Two.|add_all{}|météo{"à":"🙂"})"},
      {hermes, R"(<tool_call>{"name": "add", "arguments": {"a": "}\"</tool_call>\\"}}</tool_call>)",
       R"(|add{"a": "}\"</tool_call>\\"})"},
      {hermes, R"(A <tool_call>{"name": "add"}</tool_call> B)", "A B|add{}"},
      {hermes, R"(<tool_call>{"name": "add", "arguments": "{\"a\": 1}"}</tool_call>)", R"(|add{"a": 1})"},
      {hermes, R"(<tool_call>[{"name": "add", "arguments": {}}]</tool_call>)", "|add{}"},
      {hermes, R"(<<tool_call>{"name": "add", "arguments": {}})", "<|add{}"},
  });
}

TEST(Calls, InLlamaFormat) {
  expect_all({
      {llama3, R"({"name": "add", "parameters": {"a": 1}})", R"(|add{"a": 1})"},
      {llama3, R"(<|python_tag|>{"type": "function", "name": "add", "parameters": {}})", "|add{}"},
      {llama3, R"({"name": "add", "parameters": {}}; {"name": "add_all", "parameters": {"b": 2}})",
       R"(|add{}|add_all{"b": 2})"},
      {llama3, R"(Well. <|python_tag|>{"name": "add", "parameters": {}})", "Well.|add{}"},
  });
}

TEST(Calls, InMistralFormats) {
  expect_all({
      {mistral_list,
       R"([TOOL_CALLS] [{"name": "add", "arguments": {"a": 1}, "id": "abcDEF123"}, )"
       R"({"name": "add", "arguments": {}, "id": "abcDEF123"}])",
       R"(|add{"a": 1}|add{})"},
      {mistral_named, R"(So [1].[TOOL_CALLS]add[ARGS]{"a": "[ARGS]"}[TOOL_CALLS]add_all[ARGS] {})",
       R"(So [1].|add{"a": "[ARGS]"}|add_all{})"},
      {mistral_named, "[TOOL_CALLS]météo[CALL_ID]abcDEF123[ARGS]{}", "|météo{}"},
  });
}

TEST(Calls, InGraniteFormat) {
  expect_all({
      {granite, R"(<|tool_call|>[{"name": "add", "arguments": {"a": 1}}, {"name": "add", "arguments": {"a": 2}}])",
       R"(|add{"a": 1}|add{"a": 2})"},
      {granite, "<tool_call>[\n  {\"arguments\": {\"a\": 1}, \"name\": \"add\"}\n]", R"(|add{"a": 1})"},
  });
}

TEST(Calls, LeaveLookalikesAsContent) {
  expect_all({
      {hermes, "a < b, <tool> and <tool_call> are tags.\n"},
      {hermes, R"(<tool_call>{"name": "sub", "arguments": {}}</tool_call>)"},
      {hermes, R"(<tool_call>{"name": "add", "arguments": 3}</tool_call>)"},
      {hermes, R"(<tool_call>{"arguments": {"a": oops}, "name": "add"})"},
      {hermes, R"({"name": "add", "arguments": {}})"},
      {hermes, R"(<tool_call>{"name": "ad)"},
      {llama3, R"({"name": "Ada", "parameters": {}})"},
      {llama3, R"({"name": "add"})"},
      {llama3, R"({"name": "add", "age": 3})"},
      {llama3, R"(Write {"name": "add", "parameters": {}})"},
      {llama3, "<|python_tag|>print(1)"},
      {mistral_named, "[TOOL_CALLS]ad[ARGS]{}"},
      {mistral_named, "[TOOL_CALLS]add[ARGS]none"},
      {mistral_list, "[TOOL_CALLS][]"},
      {granite, R"(<|tool_call|>[{"name": "add", "arguments": {}}, {"name": "sub"}])", R"( {"name": "sub"}]|add{})"},
  });
}

TEST(Calls, KeepWhatWasWrittenWhenCutOff) {
  expect_all({
      {hermes, R"(<tool_call>{"name": "add", "arguments": {"a": "b)", R"(|add{"a": "b)"},
      {hermes, R"(<tool_call>{"name": "add", "arguments": {"a": [1}</tool_call>)", R"(|add{"a": [1})"},
      {hermes, R"(<tool_call>{"name": "add", "arguments": {}}</tool_)", "|add{}"},
  });
}

TEST(Calls, AreNotCutByStopStringsOrFoundInReasoning) {
  const std::string call = "<tool_call>\n{\"name\": \"add\", \"arguments\": {\"a\": \"END\"}}\n</tool_call>";
  const Texts stops = {"END", "\n", "}"};
  expect_all({
      {hermes, "EN\n" + call + "D, END.", R"(EN|add{"a": "END"})", stops},
      {hermes, "One END " + call, "One ", stops},
      {hermes, "<think>Hm</think>\n\n" + call, R"((Hm)|add{"a": "END"})", stops},
      {hermes, "<think>" + call + "</think>No", "(" + call + ")No"},
  });
}

TEST(Calls, StreamTheirArgumentsAndHaveIdsOfTheirFormat) {
  const auto last_call = [](CallStream& stream, std::string_view text) {
    return std::get<CallDelta>(stream.push(text, false).at(0)).piece;
  };
  CallStream stream({syntax_of(mistral_named), kNames});
  const ToolCall first = last_call(stream, "[TOOL_CALLS]add[ARGS]{\"a");
  EXPECT_THAT(first.id, testing::MatchesRegex("[a-zA-Z0-9]{9}"));
  EXPECT_EQ(first.arguments, "{\"a");
  EXPECT_EQ(last_call(stream, "\": 1").arguments, "\": 1");
}

TEST(Calls, LoseNoByteOfAReplyThatHasNone) {
  const Texts parts = {"<tool_call>",
                       "</tool_call>",
                       "<|tool_call|>",
                       "<|python_tag|>",
                       "[TOOL_CALLS]",
                       "[ARGS]",
                       R"({"name":)",
                       R"("arguments":)",
                       R"("add")",
                       "add",
                       "{",
                       "}",
                       "[",
                       "]",
                       "\"",
                       ",",
                       ";",
                       " ",
                       "\n",
                       "<",
                       "é"};
  std::mt19937 random(1);
  for (int round = 0; round < 20000; ++round) {
    CallStream stream({syntax_of(static_cast<ToolFormat>(round % 6)), kNames});
    std::string written;
    std::string content;
    bool has_call = false;
    for (int left = static_cast<int>(random() % 10); left >= 0; --left) {
      const std::string& part = parts[random() % parts.size()];
      written += part;
      for (const CallStream::Piece& piece : stream.push(part, left == 0)) {
        has_call |= piece.index() == 1;
        if (piece.index() == 0) content += std::get<0>(piece);
      }
    }
    ASSERT_TRUE(has_call || content == written) << written << " became " << content;
  }
}

}  // namespace
}  // namespace caravan
