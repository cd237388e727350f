#include "chat/request.h"

#include "base/error.h"
#include "chat/text_streams.h"
#include "chat/tools.h"

namespace caravan {
namespace {

constexpr size_t kMaxStops = 64;
constexpr size_t kMaxStopBytes = 1024;
constexpr int kMaxAlternatives = 20;

bool is_utf8(const std::string& text) { return Utf8Stream().push(text, true) == text; }

}  // namespace

void validate(const Request& request) {
  validate(request.sampling);
  if (request.sampling.entropy && !is_utf8(request.sampling.entropy->pause_text))
    fail("pause_text must be valid UTF-8");
  if (request.max_tokens && *request.max_tokens < 1) fail("max-tokens must be 1 or more, not {}", *request.max_tokens);
  if (request.stops.size() > kMaxStops)
    fail("there are {} stop strings; give {} at most", request.stops.size(), kMaxStops);
  for (const std::string& stop : request.stops) {
    if (stop.empty()) fail("a stop string must not be empty");
    if (stop.size() > kMaxStopBytes) fail("a stop string has {} bytes; the limit is {}", stop.size(), kMaxStopBytes);
    if (!is_utf8(stop)) fail("a stop string must be valid UTF-8");
  }
  if (request.alternatives && (*request.alternatives < 0 || *request.alternatives > kMaxAlternatives)) {
    fail("top_logprobs must be from 0 to {}, not {}", kMaxAlternatives, *request.alternatives);
  }
  if (request.schema && !request.grammar.empty()) fail("give a schema or a grammar, not both");
  if (const auto* chat = std::get_if<Chat>(&request.input)) callable_tools(*chat);
}

}  // namespace caravan
