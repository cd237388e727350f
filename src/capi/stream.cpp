#include "capi/stream.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

#include "base/encoding.h"
#include "base/stopwatch.h"
#include "model/pooling.h"

namespace caravan::capi {
namespace {

using dialects::Field;

constexpr double kLongestWait = 3600;

Json read_settings(const char* settings) {
  return settings == nullptr ? Json::object() : *dialects::parse_body(settings, "the argument `settings`");
}

void add_input(Json& body, const char* key, Json value) {
  if (Field(body)[key]) fail("the settings hold \"{}\", and so does an argument; give it once", key);
  body[key] = std::move(value);
}

// A server must pass over what it does not know, but a program's misspelling should be told.
dialects::Job read_job(dialects::Job (*read)(const Field&), const Json& body) {
  std::vector<std::string> asked;
  dialects::Job job = read(Field(body, asked));
  for (const auto& [key, value] : body.items()) {
    if (value.is_null() || std::ranges::count(asked, key) > 0) continue;
    warn(job, fmt::format("{} is not a setting, and was ignored", printable(key)));
  }
  return job;
}

}  // namespace

dialects::Job read_completion(const char* prompt, const char* settings) {
  Json body = read_settings(settings);
  if (prompt != nullptr) add_input(body, "prompt", checked_text(prompt, "the prompt"));
  // OpenAI's default is 16, and the command line's is no limit.
  if (!Field(body)["max_tokens"]) body["max_tokens"] = -1;
  return read_job(dialects::read_openai_completion, body);
}

dialects::Job read_chat(std::span<const caravan_message> messages, const char* settings) {
  Json body = read_settings(settings);
  Json list = Json::array();
  for (const auto& [role, content] : messages) {
    if (role == nullptr || content == nullptr) fail("message {} has NULL for its role or its content", list.size());
    const std::string name = fmt::format("message {}", list.size());
    list.push_back({{"role", checked_text(role, name)}, {"content", checked_text(content, name)}});
  }
  if (!list.empty()) add_input(body, "messages", std::move(list));
  return read_job(dialects::read_openai_chat, body);
}

Stream::Stream(std::shared_ptr<Model> model, dialects::Job job)
    : model_(std::move(model)), ticket_(model_->enter()), job_(std::move(job)) {
  check_can_write(ticket_.spec());
  std::vector<PreparedRequest> requests =
      prepare(job_, ticket_.preparer(), ticket_.context(), [](const PreparedRequest&) {});
  job_.writer->open({ticket_.model_name(), ticket_.preparer().tokenizer(), job_.streams, job_.choices}, requests);
  open_replies_ = requests.size();
  ticket_.start(std::move(requests));
}

void Stream::cancel() {
  is_cancelled_ = true;
  if (!is_forked()) ticket_.abandon();
}

const caravan_piece* Stream::next(double seconds) {
  if (std::isnan(seconds)) fail("the argument `seconds` is not a number");
  model_->check_process();
  if (open_replies_ == 0) return nullptr;
  wait(seconds < 0 ? HUGE_VAL : seconds);
  if (events_.empty()) return nullptr;
  event_ = std::move(events_.front());
  events_.pop_front();
  try {
    make_piece();
  } catch (...) {
    cancel();  // the answer can no longer be whole
    throw;
  }
  return &piece_;
}

void Stream::wait(double seconds) {
  const Stopwatch clock;
  while (events_.empty() && !is_cancelled_) {
    std::ranges::move(ticket_.wait(std::clamp(seconds - clock.seconds(), 0.0, kLongestWait)),
                      std::back_inserter(events_));
    if (clock.seconds() >= seconds) break;
  }
  if (is_cancelled_) throw Cancelled();
}

void Stream::make_piece() {
  job_.writer->take(event_);
  if (event_.reply) --open_replies_;
  const bool is_last = open_replies_ == 0;
  json_ = is_last ? job_.writer->finish().text() : "";
  if (job_.streams) {
    dialects::JsonText chunks = dialects::array();
    for (const dialects::Frame& frame : job_.writer->take_frames()) chunks.push(frame.value);
    json_ = chunks.text();
  }
  warning_ = fmt::format("{}", fmt::join(std::exchange(job_.warnings, {}), "; "));
  const Delta& delta = event_.delta;
  piece_ = {.text = delta.text.c_str(),
            .text_size = delta.text.size(),
            .reasoning = delta.reasoning.c_str(),
            .reasoning_size = delta.reasoning.size(),
            .token = event_.token,
            .choice = static_cast<int32_t>(event_.sequence),
            .finish_reason = event_.reply ? dialects::finish_reason(*event_.reply) : nullptr,
            .is_last = is_last ? 1 : 0,
            .json = json_.empty() ? nullptr : json_.c_str(),
            .warning = warning_.empty() ? nullptr : warning_.c_str()};
}

}  // namespace caravan::capi
