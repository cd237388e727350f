#pragma once

#include <string>
#include <string_view>

#include "runtime/host.h"
#include "server/http.h"

namespace caravan {

// Answers a route of the OpenAI, Anthropic or Ollama dialect, or of tokenizing; an unknown path gets 404, and a wrong
// method 405. Errors are answered too, in the route's dialect, so that only ClientGone escapes.
void answer_api(Host& host, const HttpRequest& request, HttpResponse& response);

// An error in the dialect that the request's path speaks, with the headers that tell clients whether to try again.
void send_error(const HttpRequest& request, HttpResponse& response, int status, std::string_view message);

}  // namespace caravan
