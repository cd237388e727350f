#include "chat/reply_decoder.h"

#include <gtest/gtest.h>

#include "chat/tiny_vocabulary.h"

namespace caravan {
namespace {

using Texts = std::vector<std::string>;

class Replies : public testing::Test, protected TinyVocabulary {
 protected:
  // What each token adds, with reasoning in brackets.
  Texts decode(ReplyStart start, const Texts& tokens, const Texts& stops = {}) const {
    ReplyDecoder decoder(tokenizer, start, stops);
    Texts deltas;
    for (const std::string& token : tokens) {
      const Delta delta = decoder.push(id(token), &token == &tokens.back());
      deltas.push_back((delta.reasoning.empty() ? "" : "[" + delta.reasoning + "]") + delta.text);
      if (decoder.stopped()) break;
    }
    return deltas;
  }
};

TEST_F(Replies, LoseTheirLeadingSpaceUnlessTheyContinueRawText) {
  EXPECT_EQ(decode(ReplyStart::message, {"<|note|>", "▁Hello", "▁there"}), (Texts{"", "Hello", " there"}));
  EXPECT_EQ(decode(ReplyStart::continuation, {"▁Hello", "▁there"}), (Texts{" Hello", " there"}));
}

TEST_F(Replies, ShowNoControlTokens) {
  EXPECT_EQ(decode(ReplyStart::message, {"▁Hello", "<|note|>", "</think>", "</s>"}), (Texts{"Hello", "", "", ""}));
  EXPECT_EQ(decode(ReplyStart::continuation, {"<think>", "▁Hello"}), (Texts{"", " Hello"}));
}

TEST_F(Replies, JoinACharacterThatSpansTokens) {
  EXPECT_EQ(decode(ReplyStart::message, {"<0xC3>", "<0xA9>", "<0xC3>", "</s>"}), (Texts{"", "é", "", "\uFFFD"}));
}

TEST_F(Replies, FollowReasoningTagsThatAreControlTokens) {
  EXPECT_EQ(decode(ReplyStart::message, {"<think>", "▁Hello", "</think>", "▁there"}),
            (Texts{"", "[Hello]", "", "there"}));
  EXPECT_EQ(decode(ReplyStart::reasoning, {"</think>", "▁there"}), (Texts{"", "there"}));
}

TEST_F(Replies, StopInTheContentOnly) {
  EXPECT_EQ(decode(ReplyStart::reasoning, {"?\n", "▁Hello", "</think>", "▁there", "?\n", "▁Hello"}, {"\n"}),
            (Texts{"[?]", "[\n Hello]", "", "there", "?"}));
}

TEST_F(Replies, ReleaseHeldTextAtTheEnd) {
  EXPECT_EQ(decode(ReplyStart::message, {"▁Hello", "</s>"}, {"lo!"}), (Texts{"Hel", "lo"}));
  ReplyDecoder cancelled(tokenizer, ReplyStart::message, {"lo!"});
  cancelled.push(id("▁Hello"), false);
  EXPECT_EQ(cancelled.flush().text, "lo");
}

TEST_F(Replies, IgnoreIdsThatOnlyPadTheModel) {
  EXPECT_EQ(ReplyDecoder(tokenizer, ReplyStart::message, {}).push(tokenizer.size() + 3, true).text, "");
}

}  // namespace
}  // namespace caravan
