#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "chat/dialects/field.h"
#include "chat/dialects/writer.h"
#include "chat/preparer.h"

namespace caravan::dialects {

using Input = decltype(Request::input);

// What a body asks for, whatever its dialect. It holds nothing of the body.
struct Job {
  std::string model;
  Request settings;           // for every input
  std::vector<Input> inputs;  // with none, the job only loads the model
  int choices = 1;            // for each input, with consecutive seeds
  bool streams = false;
  std::vector<std::string> warnings;  // about what was asked and will not be done
  std::unique_ptr<Writer> writer;

  // Ollama's alone.
  std::optional<double> keep_alive;         // in seconds, as for Ticket
  std::optional<int> context;               // lowers the model's
  std::vector<Token> history;               // goes before the prompt
  std::optional<RawText> without_template;  // the input for a model that has no chat template
  bool truncates = false;                   // an input to embed is cut to fit
};

// Adds the warning unless the job has it.
void warn(Job& job, std::string warning);

// Each reads one route's body, and throws Error if it is wrong.
Job read_openai_chat(const Field& body);
Job read_openai_completion(const Field& body);
Job read_openai_embeddings(const Field& body);
Job read_openai_response(const Field& body);
Job read_anthropic_message(const Field& body);
Job read_ollama_chat(const Field& body);
Job read_ollama_generate(const Field& body);
Job read_ollama_embed(const Field& body);
Job read_ollama_embeddings(const Field& body);

// Uses up the job's inputs and settings, and may add warnings. An input's choices lie together. `made` is shown
// each request, and may throw to give up. Throws as the preparer does.
std::vector<PreparedRequest> prepare(Job& job, const Preparer& preparer, int context,
                                     const std::function<void(const PreparedRequest&)>& made);

// Answers that need no weights: Anthropic's count of a message's prompt, and llama.cpp's two routes.
JsonText count_tokens(const Field& body, const Preparer& preparer);
JsonText tokenize(const Field& body, const Preparer& preparer);
JsonText detokenize(const Field& body, const Preparer& preparer);

}  // namespace caravan::dialects
