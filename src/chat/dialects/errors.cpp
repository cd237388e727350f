#include "chat/dialects/errors.h"

namespace caravan::dialects {
namespace {

const char* error_type(int status, const char* of_server) {
  switch (status) {
    case 401: return "authentication_error";
    case 403: return "permission_error";
    case 404: return "not_found_error";
    case 413: return "request_too_large";
    case 429: return "rate_limit_error";
    default: return status < 500 ? "invalid_request_error" : of_server;
  }
}

JsonText openai_code(const Problem& problem) {
  if (problem.cause == Cause::context_exceeded) return "context_length_exceeded";
  if (problem.cause == Cause::unknown_model) return "model_not_found";
  if (problem.status == 401) return "invalid_api_key";
  if (problem.status == 429) return "rate_limit_exceeded";
  return nullptr;
}

}  // namespace

JsonText error_body(Dialect dialect, const Problem& problem) {
  if (dialect == Dialect::ollama) return object({{"error", problem.message}});
  if (dialect == Dialect::anthropic) {
    // Anthropic has no code for it, so clients look for these words.
    const char* start = problem.cause == Cause::context_exceeded ? "prompt is too long: " : "";
    return object(
        {{"type", "error"},
         {"error", object({{"type", error_type(problem.status, "api_error")}, {"message", start + problem.message}})}});
  }
  return object({{"error", object({{"message", problem.message},
                                   {"type", error_type(problem.status, "server_error")},
                                   {"param", problem.field.empty() ? JsonText() : problem.field},
                                   {"code", openai_code(problem)}})}});
}

}  // namespace caravan::dialects
