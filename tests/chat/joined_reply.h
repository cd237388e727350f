#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "chat/request.h"

namespace caravan {

inline const std::vector<std::string> kCallTags = {"<tool_call>",  "</tool_call>", "<|python_tag|>", "<|tool_call|>",
                                                   "[TOOL_CALLS]", "[ARGS]",       "[CALL_ID]"};

// Joins deltas as a client does, and checks what clients rely on.
struct JoinedReply {
  void add(const Delta& delta) {
    reasoning += delta.reasoning;
    text += delta.text;
    for (const auto& [index, piece] : delta.calls) {
      const bool is_first = index == std::ssize(calls);
      EXPECT_EQ(piece.id.empty(), !is_first);
      EXPECT_EQ(piece.name.empty(), !is_first);
      for (const ToolCall& call : calls) EXPECT_NE(call.id, piece.id);
      if (is_first) calls.push_back({piece.id, piece.name});
      ASSERT_EQ(index + 1, std::ssize(calls));
      calls.back().arguments += piece.arguments;
    }
  }

  // Such as "(reasoning)text|name{}|name{}".
  std::string summary() const {
    std::string all = (reasoning.empty() ? "" : "(" + reasoning + ")") + text;
    for (const ToolCall& call : calls) all += "|" + call.name + call.arguments;
    return all;
  }

  std::string reasoning;
  std::string text;
  std::vector<ToolCall> calls;
};

}  // namespace caravan
