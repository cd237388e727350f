// What no client can bring about at will. The rest is judged by the official clients, in tests/acceptance.

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include "chat/dialects/job.h"
#include "chat/text_streams.h"

namespace caravan::dialects {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Job opened(Job (*read)(const Field&)) {
  Job job = read(Field(*parse_body(R"({"messages": [{"role": "user", "content": "Hi"}], "input": "Hi"})")));
  job.writer->open({.model = "m", .streams = true}, {});
  job.writer->take_frames();
  return job;
}

std::vector<std::string> frames_of(const Job& job) {
  std::vector<std::string> texts;
  for (const Frame& frame : job.writer->take_frames()) texts.push_back(frame.name + " " + frame.value.text());
  return texts;
}

TEST(Dialects, EndAStreamWithTheirOwnError) {
  const auto aborted = [](auto read) {
    const Job job = opened(read);
    job.writer->abort({500, "lost"});
    return frames_of(job);
  };
  EXPECT_THAT(aborted(read_openai_chat),
              ElementsAre(R"( {"error":{"message":"lost","type":"server_error","param":null,"code":null}})"));
  EXPECT_THAT(aborted(read_anthropic_message),
              ElementsAre(R"(error {"type":"error","error":{"type":"api_error","message":"lost"}})"));
  EXPECT_THAT(aborted(read_ollama_chat), ElementsAre(R"( {"error":"lost"})"));
  EXPECT_THAT(aborted(read_openai_response),
              ElementsAre(HasSubstr(R"("status":"failed")"), HasSubstr(R"(error {"error":{"message":"lost")")));
}

TEST(Dialects, KeepAStreamAliveWithWholeFrames) {
  const auto kept = [](auto read) {
    const Job job = opened(read);
    job.writer->keep_alive();
    return frames_of(job);
  };
  EXPECT_THAT(kept(read_anthropic_message), ElementsAre(R"(ping {"type":"ping"})"));
  EXPECT_THAT(kept(read_ollama_chat), ElementsAre(HasSubstr(R"({"role":"assistant","content":""},"done":false})")));
  EXPECT_THAT(kept(read_openai_response), ElementsAre(HasSubstr("response.in_progress {")));
}

TEST(JsonText, AnyBytesComeBackAsText) {
  EXPECT_TRUE(rc::check([](const std::string& bytes) {
    const JsonText value = object({{"key", array({bytes})}});
    RC_ASSERT(value.text().find_first_of("\r\n") == std::string::npos);
    const std::string back = Field(*parse_body(value.text()))["key"].first().string();
    RC_ASSERT((back == bytes) == (Utf8Stream().push(bytes, true) == bytes));
  }));
}

}  // namespace
}  // namespace caravan::dialects
