#include "chat/request.h"

#include "base/error.h"
#include "chat/text_streams.h"

namespace caravan {

void validate(const Request& request) {
  validate(request.sampling);
  if (request.max_tokens && *request.max_tokens < 1) fail("max-tokens must be 1 or more, not {}", *request.max_tokens);
  for (const std::string& stop : request.stops) {
    if (stop.empty()) fail("a stop string must not be empty");
    if (Utf8Stream().push(stop, true) != stop) fail("a stop string must be valid UTF-8");
  }
}

}  // namespace caravan
