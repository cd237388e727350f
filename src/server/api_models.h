#pragma once

#include <string>
#include <string_view>

#include "chat/dialects/field.h"
#include "runtime/host.h"
#include "server/http.h"

// The routes that list, describe and download models.
namespace caravan {

inline constexpr std::string_view kJsonType = "application/json";
inline constexpr std::string_view kJsonLinesType = "application/x-ndjson";

// For OpenAI's clients and Anthropic's, which share the path.
dialects::JsonText list_models(const Host& host);
dialects::JsonText describe_model(const Host& host, std::string_view name);

dialects::JsonText ollama_version(const Host& host);
dialects::JsonText ollama_tags(const Host& host);
dialects::JsonText ollama_ps(const Host& host);
dialects::JsonText ollama_show(const Host& host, std::string_view name);
// A stream begins only when bytes arrive, so that a wrong name still gets its status.
void ollama_pull(const Host& host, const std::string& name, bool streams, HttpResponse& response);

}  // namespace caravan
