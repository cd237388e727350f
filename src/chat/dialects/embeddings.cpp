// OpenAI's route for embeddings, and Ollama's two.

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/stopwatch.h"
#include "chat/dialects/limits.h"
#include "chat/dialects/settings.h"

namespace caravan::dialects {
namespace {

enum class VectorForm { openai_floats, openai_base64, ollama, ollama_single };

std::string to_base64(std::span<const float> values) {
  static_assert(std::endian::native == std::endian::little);
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  const std::span<const std::byte> bytes = std::as_bytes(values);
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += 3) {
    const size_t count = std::min<size_t>(3, bytes.size() - at);
    uint32_t group = 0;
    for (size_t i = 0; i < count; ++i) group |= std::to_integer<uint32_t>(bytes[at + i]) << (16 - 8 * i);
    for (size_t i = 0; i < 4; ++i) text += i <= count ? kDigits[group >> (18 - 6 * i) & 63] : '=';
  }
  return text;
}

// The first `dimensions` values, brought to length 1 again.
std::vector<float> shortened(const std::vector<float>& vector, size_t dimensions) {
  if (dimensions > vector.size()) {
    throw BadField("dimensions", fmt::format("dimensions is {}, but this model has {}", dimensions, vector.size()));
  }
  std::vector<float> result(vector.begin(), vector.begin() + static_cast<ptrdiff_t>(dimensions));
  double squares = 0;
  for (const float value : result) squares += double{value} * value;
  for (float& value : result) value = squares > 0 ? static_cast<float>(value / std::sqrt(squares)) : 0;
  return result;
}

class EmbeddingWriter final : public Writer {
 public:
  EmbeddingWriter(VectorForm form, size_t inputs, size_t dimensions)
      : form_(form), dimensions_(dimensions), vectors_(inputs) {}

  JsonText finish() override {
    if (form_ == VectorForm::ollama_single)
      return object({{"embedding", vectors_.empty() ? array() : vectors_.front()}});
    JsonText list = array();
    for (size_t index = 0; index < vectors_.size(); ++index) {
      const std::vector<float> vector = std::move(vectors_[index]);
      const JsonText values = form_ == VectorForm::openai_base64 ? JsonText(to_base64(vector)) : vector;
      list.push(form_ == VectorForm::ollama
                    ? values
                    : object({{"object", "embedding"}, {"index", index}, {"embedding", values}}));
    }
    JsonText body = object({{"model", given().model}});
    if (form_ == VectorForm::ollama) {
      body.set("total_duration", std::llround(clock_.seconds() * 1e9));
      body.set("load_duration", std::llround(given().load_seconds * 1e9));
      body.set("prompt_eval_count", usage().prompt).set("embeddings", list);
    } else {
      body.set("usage", object({{"prompt_tokens", usage().prompt}, {"total_tokens", usage().prompt}}));
      body.set("object", "list").set("data", list);
    }
    return body;
  }

  // A value is held as a float, and as text in both the list and the body.
  uint64_t vector_bytes(size_t width) const override {
    const size_t text_bytes = form_ == VectorForm::openai_base64 ? 6 : 13;
    return vectors_.size() * (dimensions_ == 0 ? width : std::min(width, dimensions_)) *
           (sizeof(float) + 2 * text_bytes);
  }

 private:
  void on_event(const Event& event) override {
    if (!event.reply) return;
    const std::vector<float>& whole = event.reply->embedding;
    vectors_[event.sequence] = dimensions_ == 0 ? whole : shortened(whole, dimensions_);
  }

  VectorForm form_;
  size_t dimensions_;  // 0 keeps all
  std::vector<std::vector<float>> vectors_;
  Stopwatch clock_;
};

Job embedding_job(const Field& body, const Field& input, VectorForm form) {
  Job job{.model = body["model"].string_or(), .settings = {.embeds = true}};
  if (input.is_array() && (input.first().is_number() || input.first().is_array())) {
    input.refuse(
        "holds token ids, which may be another tokenizer's; send text (for LangChain's OpenAIEmbeddings, set "
        "check_embedding_ctx_length=False)");
  }
  if (input && !input.is_string() && !input.is_array()) input.expect("a string or an array of strings");
  // An empty string alone is no input: it asks Ollama to load the model.
  const bool is_one = input.is_string() && !input.is_blank();
  for (const Field& text : input.is_array() ? input.items(kMostEmbeddings) : std::vector(is_one ? 1 : 0, input)) {
    if (text.string_within(kMostTokenizedBytes).empty()) text.refuse("must not be empty");
    job.inputs.emplace_back(RawText{text.string()});
  }
  const Field dimensions = body["dimensions"];
  job.writer = std::make_unique<EmbeddingWriter>(form, job.inputs.size(), dimensions ? dimensions.integer(0) : 0);
  return job;
}

}  // namespace

Job read_openai_embeddings(const Field& body) {
  const Field format = body["encoding_format"];
  const bool is_base64 = format && format.one_of({"float", "base64"}) == "base64";
  Job job =
      embedding_job(body, body["input"].required(), is_base64 ? VectorForm::openai_base64 : VectorForm::openai_floats);
  if (job.inputs.empty()) body["input"].refuse("must not be empty");
  return job;
}

Job read_ollama_embed(const Field& body) {
  Job job = embedding_job(body, body["input"], VectorForm::ollama);
  read_ollama_loading(body, job);
  // Ollama cuts unless told not to. Here nothing is cut unasked.
  job.truncates = body["truncate"].flag_or(false);
  return job;
}

Job read_ollama_embeddings(const Field& body) {
  const Field prompt = body["prompt"];
  prompt.string_or();
  Job job = embedding_job(body, prompt, VectorForm::ollama_single);
  read_ollama_loading(body, job);
  return job;
}

}  // namespace caravan::dialects
