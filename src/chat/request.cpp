#include "chat/request.h"

#include "base/error.h"
#include "chat/limits.h"
#include "chat/text_streams.h"
#include "chat/tools.h"

namespace caravan {
namespace {

bool is_utf8(const std::string& text) { return Utf8Stream().push(text, true) == text; }

}  // namespace

void validate(const Request& request) {
  validate(request.sampling);
  if (request.sampling.entropy && !is_utf8(request.sampling.entropy->pause_text))
    fail("pause_text must be valid UTF-8");
  if (request.max_tokens && *request.max_tokens < 1) fail("max-tokens must be 1 or more, not {}", *request.max_tokens);
  if (request.stops.size() > kMostStops)
    fail("there are {} stop strings; give {} at most", request.stops.size(), kMostStops);
  for (const std::string& stop : request.stops) {
    if (stop.empty()) fail("a stop string must not be empty");
    if (stop.size() > kMostStopBytes) fail("a stop string has {} bytes; the limit is {}", stop.size(), kMostStopBytes);
    if (!is_utf8(stop)) fail("a stop string must be valid UTF-8");
  }
  if (request.alternatives && (*request.alternatives < 0 || *request.alternatives > kMostAlternatives)) {
    fail("top_logprobs must be from 0 to {}, not {}", kMostAlternatives, *request.alternatives);
  }
  if (request.schema && !request.grammar.empty()) fail("give a schema or a grammar, not both");
  if (const auto* chat = std::get_if<Chat>(&request.input)) callable_tools(*chat);
}

}  // namespace caravan
