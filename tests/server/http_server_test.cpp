#include "server/http_server.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>
#include <sys/socket.h>

#include <future>
#include <string>

#include "base/log.h"
#include "server/request_parser.h"

namespace caravan {
namespace {

using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

constexpr double kPatience = 30;
constexpr double kMoment = 0.01;

class Echo final : public HttpHandler {
 public:
  void screen(const HttpRequest& /*head*/, HttpResponse& /*response*/) override {}
  void answer(const HttpRequest& request, HttpResponse& response) override {
    if (request.path == "/throw") fail("broken");
    if (request.path == "/header") response.add_header("X-Warning", request.body);
    if (request.path == "/grow/under-way") response.note_under_way();
    if (request.path.starts_with("/grow")) response.hold_memory(std::stoi(request.body), "the answer");
    if (!request.path.starts_with("/stream")) return response.send(200, "text/plain", request.path + request.body);
    response.begin_stream("text/plain");
    for (const char* piece : {"one", "", "two"}) response.write(piece);
    if (request.path == "/stream/throw") fail("broken");
    while (request.path == "/stream/endless") response.write(std::string(4096, 'x'));
  }
  void refuse(const HttpRequest& /*request*/, HttpResponse& response, int status, std::string_view message) override {
    response.send(status, "text/plain", message);
  }
  bool is_poll(const HttpRequest& /*request*/) const override { return false; }
};

// Both ends of one connection.
class Line {
 public:
  explicit Line(const HttpLimits& limits = {}) : server(limits) {
    set_verbosity(Verbosity::quiet);
    int ends[2] = {};
    ::socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    client_.emplace(Descriptor(ends[0]));
    served = std::async(std::launch::async,
                        [this, end = ends[1]] { server.converse(TcpStream(Descriptor(end)), echo_, stop); });
  }
  ~Line() {
    client_.reset();
    served.wait();
  }

  void say(std::string_view bytes) const { client_->write(bytes, kPatience); }
  // Until the server closes.
  std::string hear() const {
    std::string all;
    char bytes[4096];
    while (const size_t count = client_->read(bytes, kPatience).value()) all.append(bytes, count);
    return all;
  }
  std::string ask(std::string_view bytes) const {
    say(bytes);
    client_->end_writing();
    return hear();
  }

  HttpServer server;
  Latch stop;
  std::future<void> served;

 private:
  Echo echo_;
  std::optional<TcpStream> client_;
};

std::string post(std::string_view path, std::string_view body) {
  return fmt::format("POST {} HTTP/1.1\r\nHost: h\r\nContent-Length: {}\r\n\r\n{}", path, body.size(), body);
}

TEST(RequestParser, ReadsTheSameRequestHoweverItIsCut) {
  EXPECT_TRUE(rc::check([](const std::vector<std::string>& chunks, bool is_chunked, bool has_trailer) {
    std::string body;
    std::string coded;
    for (const std::string& chunk : chunks) {
      body += chunk;
      if (!chunk.empty()) coded += fmt::format("{:x};note=1\r\n{}\r\n", chunk.size(), chunk);
    }
    const std::string target = "/a%20b%2f%zz?query";
    const std::string wire =
        is_chunked ? fmt::format("\r\nPOST {} HTTP/1.1\r\nHOST: h\r\nTransfer-Encoding: chunked\r\n\r\n{}0\r\n{}\r\n",
                                 target, coded, has_trailer ? "Origin: late\r\n" : "")
                   : post(target, body);
    HttpRequest request;
    const HttpLimits limits;
    RequestParser parser(request, limits);
    std::string input;
    for (size_t sent = 0; sent < wire.size();) {
      RC_ASSERT(!parser.is_done());
      const size_t step = *rc::gen::element<size_t>(1, 1, 2, 3, 7, 100);
      input += wire.substr(sent, step);
      sent += step;
      if (!parser.has_head()) input.erase(0, parser.put_head(input));
      if (parser.has_head()) input.erase(0, parser.put_body(input));
    }
    RC_ASSERT(parser.is_done() && input.empty());
    RC_ASSERT(request.path == "/a b/%zz");
    RC_ASSERT(request.body == body);
    RC_ASSERT(request.header("host") == "h" && !request.header("origin"));
  }));
}

TEST(HttpServer, AnswersADamagedRequestWithoutFailing) {
  EXPECT_TRUE(rc::check([](char byte) {
    std::string wire = "POST /a HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n";
    wire[*rc::gen::resize(100, rc::gen::inRange<size_t>(0, wire.size()))] = byte;
    const std::string answer = Line().ask(wire);
    RC_ASSERT(answer.empty() || answer.starts_with("HTTP/1.1 200") || answer.starts_with("HTTP/1.1 400"));
  }));
}

TEST(HttpServer, AnswersPipelinedRequestsInOrder) {
  const std::string answer = Line().ask(post("/a", "1") + "\r\n" + post("/stream", "") + post("/b", "2"));
  EXPECT_THAT(answer, HasSubstr("\r\n\r\n/a1HTTP/1.1 200"));
  EXPECT_THAT(answer, HasSubstr("\r\n\r\n3\r\none\r\n3\r\ntwo\r\n0\r\n\r\nHTTP/1.1 200"));
  EXPECT_THAT(answer, EndsWith("\r\n\r\n/b2"));
}

TEST(HttpServer, EndsAnOldClientsStreamByClosing) {
  const Line line;
  line.say("GET /stream HTTP/1.0\r\nConnection: keep-alive\r\n\r\n");
  EXPECT_THAT(line.hear(), EndsWith("Connection: close\r\n\r\nonetwo"));
}

TEST(HttpServer, GivesHeadNoBody) {
  const std::string answer = Line().ask("HEAD /abc HTTP/1.1\r\nHost: h\r\n\r\n");
  EXPECT_THAT(answer, HasSubstr("Content-Length: 4\r\n"));
  EXPECT_THAT(answer, EndsWith("\r\n\r\n"));
  EXPECT_THAT(Line().ask("HEAD /stream HTTP/1.1\r\nHost: h\r\n\r\n"), EndsWith("keep-alive\r\n\r\n"));
}

TEST(HttpServer, KeepsTextOutOfTheHeadersStructure) {
  EXPECT_THAT(Line().ask(post("/header", "a\r\nB: \xff")), HasSubstr("X-Warning: a%0D%0AB: %FF\r\n"));
}

TEST(HttpServer, ShowsThatAFailedAnswerIsNotWhole) {
  EXPECT_THAT(Line().ask(post("/throw", "")), StartsWith("HTTP/1.1 500"));
  EXPECT_THAT(Line().ask(post("/stream/throw", "") + post("/a", "")), EndsWith("two\r\n"));
}

TEST(HttpServer, RefusesWhatItCannotReadAndCloses) {
  const std::string start = "POST /a HTTP/1.1\r\nHost: h\r\n";
  const std::string chunked = start + "Transfer-Encoding: chunked\r\n\r\n";
  const std::pair<std::string, int> cases[] = {
      {"\x16\x03\x01", 400},
      {"GET / HTTP/1.1\nHost: h\n\n", 400},
      {"GET / HTTP/1.1\r\n\r\n", 400},
      {"PRI * HTTP/2.0\r\n\r\n", 400},
      {"GET http://h/ HTTP/1.1\r\nHost: h\r\n\r\n", 400},
      {start + "Host: other\r\n\r\n", 400},
      {start + "Content-Length: -1\r\n\r\n", 400},
      {start + "Content-Length: 1\r\nContent-Length: 2\r\n\r\n", 400},
      {start + "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", 400},
      {start + "Transfer-Encoding: gzip\r\n\r\n", 400},
      {chunked + "xyz\r\n", 400},
      {start + "Content-Length: 101\r\nExpect: 100-continue\r\n\r\n", 413},
      {chunked + "60\r\n" + std::string(0x60, 'x') + "\r\n60\r\n", 413},
      {start + "Content-Encoding: gzip\r\n\r\n", 415},
      {start + "Expect: more\r\n\r\n", 417},
      {start + "Long: " + std::string(300, 'x'), 431},
      {start + "A: 1\r\nB: 1\r\nC: 1\r\nD: 1\r\n\r\n", 431},
      {chunked + "1;" + std::string(300, 'x'), 431},
  };
  for (const auto& [wire, status] : cases) {
    const Line line({.head_bytes = 256, .header_count = 4, .body_bytes = 100});
    line.say(wire);
    EXPECT_THAT(line.hear(), StartsWith(fmt::format("HTTP/1.1 {}", status))) << wire;
  }
}

TEST(HttpServer, GivesUpOnAClientThatIsIdleOrSlow) {
  EXPECT_EQ(Line({.idle_seconds = kMoment}).hear(), "");
  const Line slow_head({.head_seconds = kMoment});
  slow_head.say("GET / HT");
  EXPECT_THAT(slow_head.hear(), StartsWith("HTTP/1.1 408"));
  const Line slow_body({.body_seconds = kMoment});
  slow_body.say("POST /a HTTP/1.1\r\nHost: h\r\nContent-Length: 2\r\n\r\n1");
  EXPECT_THAT(slow_body.hear(), StartsWith("HTTP/1.1 408"));
}

TEST(HttpServer, GivesUpOnAClientThatStopsReading) {
  const Line line({.stall_seconds = kMoment});
  line.say(post("/stream/endless", ""));
  line.served.wait();
  EXPECT_EQ(line.server.requests_by_status(), (std::map<int, uint64_t>{{kClientGoneStatus, 1}}));
  EXPECT_THAT(line.hear(), Not(EndsWith("0\r\n\r\n")));
}

TEST(HttpServer, FinishesARequestThatBeganBeforeTheStop) {
  Line line;
  line.say("POST /a HTTP/1.1\r\nHost: h\r\nContent-Length: 2\r\n\r\n1");
  line.stop.set();
  line.say("2");
  EXPECT_THAT(line.hear(), EndsWith("Connection: close\r\n\r\n/a12"));
}

TEST(BodyCost, CountsValuesOutsideStringsOnly) {
  const auto estimate = [](std::string_view text) {
    BodyCost cost;
    uint64_t total = 0;
    for (const char& byte : text) total += cost.of({&byte, 1});
    return total;
  };
  EXPECT_EQ(estimate(R"("\",,[{:\\")"), estimate(R"("abcdefghi")"));
  EXPECT_GT(estimate(R"("\\",1,2,34)"), 5 * estimate(R"("abcdefghi")"));
}

TEST(HttpServer, KeepsSomeMemoryForAnswersUnderWay) {
  const HttpLimits limits{.all_requests_memory = 1000, .answers_headroom = 500};
  EXPECT_THAT(Line(limits).ask(post("/grow", "900")), StartsWith("HTTP/1.1 200"));
  EXPECT_THAT(Line(limits).ask(post("/grow", "1400")), StartsWith("HTTP/1.1 429"));
  EXPECT_THAT(Line(limits).ask(post("/grow/under-way", "1400")), StartsWith("HTTP/1.1 200"));
  EXPECT_THAT(Line(limits).ask(post("/grow/under-way", "1600")), StartsWith("HTTP/1.1 429"));
}

TEST(RequestCharge, GivesAllBackWhenThereIsNoRoom) {
  RequestMemory memory;
  {
    RequestCharge first(memory);
    RequestCharge second(memory);
    first.add(40);
    second.add(40);
    EXPECT_TRUE(first.take(100) && second.take(100));
    first.add(40);
    second.add(40);
    EXPECT_FALSE(first.take(100));
    EXPECT_TRUE(second.take(100));
    EXPECT_EQ(memory.held(), second.estimate());
  }
  EXPECT_EQ(memory.held(), 0);
}

}  // namespace
}  // namespace caravan
