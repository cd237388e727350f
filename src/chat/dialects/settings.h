#pragma once

#include <optional>
#include <string>
#include <vector>

#include "chat/dialects/job.h"

// Readers of the settings that the dialects share.
namespace caravan::dialects {

// With the model's name, and whether to stream.
Job start_job(const Field& body, bool streams_unless_told = false);

// Every sampler field of every dialect. `holder` is the body, or Ollama's options.
void read_sampling(const Field& holder, Job& job);
// A string, or an array of them.
std::vector<std::string> read_stops(const Field& field);
// -1 is no limit, as for other local servers.
std::optional<int> read_max_tokens(const Field& field);
// From `logprobs` as a flag, and `top_logprobs`.
std::optional<int> read_alternatives(const Field& body);
// "none" turns reasoning off, and any other word on.
void read_effort(const Field& field, Chat& chat);
// An object with a `type`, and its `schema` in it or under `json_schema`.
void read_format(const Field& format, Request& request);
// The schema of any JSON object.
std::shared_ptr<const Json> any_object();

// What OpenAI's chat and text completions share: the sampler, `stop`, `n`, `response_format` and `grammar`.
void read_openai_settings(const Field& body, Job& job);

// Ollama's `options`, as far as they do not concern sampling, and `keep_alive`.
void read_ollama_loading(const Field& body, Job& job);

}  // namespace caravan::dialects
