// Each way of drafting has a copy of the model, and whichever is behind takes the next step, so that all meet the same
// changes in the machine's speed. Copies differ by a few percent with their place in memory, which is measured first
// and divided out.

#include <fmt/core.h>

#include <algorithm>
#include <list>

#include "base/log.h"
#include "chat/responder.h"
#include "engine/speculator.h"
#include "runtime/draft_model.h"
#include "runtime/local_device.h"

namespace caravan::bench {
namespace {

constexpr int kReplyTokens = 112;
constexpr int kCalibratingTokens = 64;

constexpr std::string_view kLetter =
    "Dear tenants, the water will be turned of on Tuesday between nine and twelve while the boiler is replaced. Please "
    "fill a few bottles the night before, and do not use the washing machines in the celler. If the work takes longer "
    "than planed, we will put a notice beside the lift. We are sorry for the trouble, and thank you for you patience.";
constexpr std::string_view kCode =
    "def total_price(items, tax):\n    s = 0\n    for item in items:\n        if item.in_stock:\n"
    "            s += item.price * item.quantity\n    if s > 100:\n        s -= 10\n    return round(s * (1 + tax), 2)";
constexpr std::string_view kSettings = R"({
  "name": "garden-sensor",
  "port": 8080,
  "interval_seconds": 30,
  "sensors": ["temperature", "humidity", "soil moisture"],
  "alerts": {"enabled": true, "threshold": 0.25, "repeat_minutes": 60},
  "log_level": "info"
})";
constexpr std::string_view kRules =
    "1. Books may be borrowed for three weeks, and renewed twice unless another reader has asked for them.\n"
    "2. A book that comes back late costs ten cents for each day, up to the price of the book, and no more can be "
    "borrowed until the fine is paid.\n"
    "3. A reader who loses or damages a book must replace it with the same edition, or pay its price and a fee of five "
    "euros for the work of ordering it.\n"
    "4. Food and drink are not allowed in the reading room.";

struct Task {
  std::string_view name;
  std::string_view request;
  std::string_view material;
  float temperature = 0;
};

constexpr Task kTasks[] = {
    {"Edit: spelling", "Correct the spelling in this letter, and change nothing else.", kLetter},
    {"Edit: code", "Rename the variable s to subtotal. Answer with the code alone.", kCode},
    {"Edit: JSON", "Change the port to 9090. Answer with the whole file alone.", kSettings, 0.7F},
    {"Quote: rules", "Quote rules 2 and 3 word for word.", kRules},
    {"Open: story", "Tell a story about a lighthouse keeper.", "", 0.7F},
    {"Open: advice", "How should I prepare for a long walk in the mountains?", "", 0.7F},
    {"Open: explanation", "Why do we have seasons?", ""},
};

struct Way {
  Way(const std::string& name, const std::string& draft_name)
      : options{.context = 1024, .draft = draft_name, .writes_replies = true},
        model(name, {.context = options.context, .writes_replies = true}),
        draft(draft_name.empty()
                  ? nullptr
                  : load_draft_model(options, model.tokenizer(),
                                     choose_local_device(Wishes(options), probe_machine(), cpu::choose_isa()))),
        speculator(draft ? &draft->engine() : nullptr, model.engine().vocabulary()),
        responder(model.engine()) {}

  void start(const Task& task, int most_tokens) {
    const std::string text = fmt::format("{}{}{}", task.request, task.material.empty() ? "" : "\n\n", task.material);
    const Request request{Conversation{{"user", text}}, {.temperature = task.temperature, .seed = 1}, most_tokens};
    responder.start(Preparer(model.tokenizer(), model.chat_template()).prepare(request, model.engine().context()));
    tokens = 0;
    seconds = 0;
  }

  void step() {
    const Stopwatch clock;
    std::vector<Event> events = responder.step();
    if (tokens > 0) seconds += clock.seconds();
    tokens += events.size();
    if (!events.empty() && events.back().reply) reply = std::move(*events.back().reply);
  }

  const LoadOptions options;
  LoadedModel model;
  std::unique_ptr<LoadedModel> draft;
  Speculator speculator;
  Responder responder;
  size_t tokens = 0;
  double seconds = 0;        // after the first token
  double plain_seconds = 0;  // of the calibration
  Reply reply;
};

void race(std::list<Way>& ways, const Task& task, int most_tokens) {
  for (Way& way : ways) way.start(task, most_tokens);
  const auto lead = [](const Way& way) { return way.responder.idle() ? SIZE_MAX : way.tokens; };
  for (auto way = ways.begin(); !way->responder.idle(); way = std::ranges::min_element(ways, {}, lead)) way->step();
}

void compare(const std::string& model, std::span<char* const> drafts) {
  set_verbosity(Verbosity::quiet);
  std::list<Way> ways;
  ways.emplace_back(model, "");
  ways.emplace_back(model, "");
  fmt::print("| Task | Temperature | Tokens | Off, tokens/s | Lookup |");
  for (const char* draft : drafts) {
    ways.emplace_back(model, draft);
    fmt::print(" {} |", draft);
  }
  const Way& off = ways.front();
  race(ways, {.request = "Describe a desert at length."}, kCalibratingTokens);
  for (Way& way : ways) {
    way.plain_seconds = way.seconds;
    fmt::print(stderr, "Without drafts, this copy takes {:.3f} s.\n", way.seconds);
    if (&way != &off) way.model.engine().set_drafter(&way.speculator);
  }
  for (const Task& task : kTasks) {
    race(ways, task, kReplyTokens);
    fmt::print("\n| {} | {} | {} | {:.1f} |", task.name, task.temperature, off.tokens, (off.tokens - 1) / off.seconds);
    for (const Way& way : ways) {
      if (way.reply.ids != off.reply.ids) fail("Speculation changed the answer to \"{}\".", task.name);
      if (&way == &off) continue;
      fmt::print(" {:.2f}× ({}%) |", off.seconds / way.seconds * way.plain_seconds / off.plain_seconds,
                 100 * way.reply.drafted_tokens / off.tokens);
    }
    std::fflush(stdout);
  }
  fmt::print("\n");
}

}  // namespace
}  // namespace caravan::bench

int main(int count, char** arguments) {
  if (count < 2) {
    fmt::print(stderr, "Usage: caravan-speculation MODEL [DRAFT...]\n");
    return 2;
  }
  try {
    caravan::bench::compare(arguments[1], std::span(arguments + 2, count - 2));
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
