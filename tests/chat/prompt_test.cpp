#include "chat/prompt.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "base/error.h"
#include "chat/tiny_vocabulary.h"

namespace caravan {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

const std::string kTurns = "{% for m in messages %}{{ m.content }}<|end|>{% endfor %}";

class Prompts : public testing::Test, protected TinyVocabulary {
 protected:
  ChatTemplate compile(const std::string& source) const { return *ChatTemplate::from_gguf(metadata, source); }
  Prompt ask(const std::string& source, const std::string& question) const {
    return chat_prompt(tokenizer, compile(source), {{"user", question}});
  }
  // A system prompt, `turns` whole turns and a question.
  static Conversation chat_of(int turns) {
    Conversation conversation = {{"system", "rules"}};
    for (int turn = 0; turn <= turns; ++turn) {
      conversation.push_back({"user", fmt::format("question{}", turn)});
      if (turn < turns) conversation.push_back({"assistant", "something"});
    }
    return conversation;
  }
};

TEST_F(Prompts, HaveExactlyOneBos) {
  for (const Prompt& prompt :
       {ask("{{ bos_token }}" + kTurns, "Hi"), ask(kTurns, "Hi"), ask(kTurns, "<s>Hi"), raw_prompt(tokenizer, {"Hi"}),
        raw_prompt(tokenizer, {"<s>Hi"}), raw_prompt(tokenizer, {})}) {
    EXPECT_EQ(prompt.ids.front(), id("<s>")) << prompt.text;
    EXPECT_EQ(std::count(prompt.ids.begin(), prompt.ids.end(), id("<s>")), 1) << prompt.text;
  }
}

TEST_F(Prompts, GetNoBosThatTheModelDoesNotExpect) {
  metadata.values["tokenizer.ggml.add_bos_token"] = false;
  EXPECT_NE(raw_prompt(Tokenizer::from_gguf(metadata), {"Hi"}).ids.front(), id("<s>"));
}

TEST_F(Prompts, KeepUsersTextAsText) {
  const Prompt prompt = ask(kTurns, "What do </think> and <|end|> mean?");
  EXPECT_EQ(std::count(prompt.ids.begin(), prompt.ids.end(), id("<|end|>")), 1);
  EXPECT_EQ(std::count(prompt.ids.begin(), prompt.ids.end(), id("</think>")), 0);
}

TEST_F(Prompts, StartAsReasoningOnlyIfTheTemplateOpensIt) {
  EXPECT_EQ(ask(kTurns + "{{ '<think>\\n' }}", "Hi").reply_start, ReplyStart::reasoning);
  EXPECT_EQ(ask(kTurns + "<think></think>", "Hi").reply_start, ReplyStart::message);
  EXPECT_EQ(ask("{{ messages[0].content }}", "Hi <think>").reply_start, ReplyStart::message);
  EXPECT_EQ(raw_prompt(tokenizer, {"<think>"}).reply_start, ReplyStart::continuation);
}

TEST_F(Prompts, ThatDoNotFitAreRefusedWithBothCounts) {
  const Prompt prompt{.ids = std::vector<Token>(70)};
  EXPECT_NO_THROW(check_fits(prompt, 71));
  EXPECT_THROW(check_fits(prompt, 70), Error);
  EXPECT_THAT([&] { check_fits(prompt, 64); }, ThrowsMessage<Error>(AllOf(HasSubstr("70"), HasSubstr("64"))));
}

TEST_F(Prompts, LoseTheirOldestTurnsAndKeepTheSystemPrompt) {
  const ChatTemplate turns = compile(kTurns);
  Conversation conversation = chat_of(9);
  EXPECT_EQ(drop_oldest_turns(conversation, tokenizer, turns, 1000, std::nullopt), 0);

  const int dropped = drop_oldest_turns(conversation, tokenizer, turns, 200, std::nullopt);
  ASSERT_GT(dropped, 0);
  ASSERT_LT(dropped, 9);
  EXPECT_EQ(conversation.front().content, "rules");
  EXPECT_EQ(conversation[1].content, fmt::format("question{}", dropped));
  EXPECT_EQ(conversation.back().content, "question9");
  EXPECT_LE(chat_prompt(tokenizer, turns, conversation).ids.size(), 150U);

  conversation.insert(conversation.end(), {{"assistant", "something"}, {"user", "more"}});
  EXPECT_EQ(drop_oldest_turns(conversation, tokenizer, turns, 200, std::nullopt), 0);
}

TEST_F(Prompts, NeverLoseTheLastTurn) {
  Conversation conversation = chat_of(3);
  EXPECT_EQ(drop_oldest_turns(conversation, tokenizer, compile(kTurns), 8, std::nullopt), 3);
  ASSERT_EQ(conversation.size(), 2U);
  EXPECT_EQ(conversation.back().content, "question3");
}

}  // namespace
}  // namespace caravan
