// The exported functions: each checks its arguments, and turns exceptions into errors.

#include <caravan.h>

#include "base/log.h"
#include "capi/options.h"
#include "capi/stream.h"
#include "model/spec.h"

using namespace caravan;
using namespace caravan::capi;

struct caravan_model {
  std::shared_ptr<Model> shared;
};

struct caravan_stream : Stream {
  using Stream::Stream;
};

namespace {

// A null pointer is an empty array.
template <class T>
std::span<T> array_of(T* values, size_t count, std::string_view name) {
  return count == 0 ? std::span<T>() : std::span(&required(values, name), count);
}

}  // namespace

const char* caravan_version(void) { return CARAVAN_VERSION; }

int caravan_api_version(void) { return CARAVAN_API_VERSION; }

void caravan_set_verbosity(int level) {
  set_verbosity(level <= 0 ? Verbosity::quiet : level == 1 ? Verbosity::normal : Verbosity::verbose);
}

void caravan_free(void* memory) { release(memory); }

caravan_error* caravan_load(const char* name, const char* options, caravan_go_on go_on, void* user,
                            caravan_model** model) {
  return guarded([&] {
    caravan_model*& loaded = result(model, "model");
    if (required(name, "name") == '\0') fail("the model's name is empty");
    HostOptions host = read_options(options);
    host.model = name;
    loaded = new caravan_model{Model::load(std::move(host), {go_on, user})};
  });
}

void caravan_close(caravan_model* model) { delete model; }

caravan_error* caravan_describe(caravan_model* model, char** json) {
  return guarded([&] {
    char*& text = result(json, "json");
    text = copy_out<char>(required(model, "model").shared->describe());
  });
}

caravan_error* caravan_tokenize(caravan_model* model, const char* text, size_t size, int flags, int32_t** ids,
                                size_t* count) {
  return guarded([&] {
    result(ids, "ids");
    result(count, "count");
    const std::span<const char> bytes = array_of(text, size, "text");
    const std::vector<Token> tokens =
        required(model, "model").shared->tokenize(checked_text({bytes.data(), bytes.size()}, "the text"), flags);
    *ids = copy_out<Token>(tokens);
    *count = tokens.size();
  });
}

caravan_error* caravan_detokenize(caravan_model* model, const int32_t* ids, size_t count, int flags, char** bytes,
                                  size_t* size) {
  return guarded([&] {
    result(bytes, "bytes");
    result(size, "size");
    const std::string text = required(model, "model").shared->detokenize(array_of(ids, count, "ids"), flags);
    *bytes = copy_out<char>(text);
    *size = text.size();
  });
}

caravan_error* caravan_generate(caravan_model* model, const char* prompt, const char* settings,
                                caravan_stream** stream) {
  return guarded([&] {
    caravan_stream*& started = result(stream, "stream");
    started = new caravan_stream(required(model, "model").shared, read_completion(prompt, settings));
  });
}

caravan_error* caravan_chat(caravan_model* model, const caravan_message* messages, size_t count, const char* settings,
                            caravan_stream** stream) {
  return guarded([&] {
    caravan_stream*& started = result(stream, "stream");
    started =
        new caravan_stream(required(model, "model").shared, read_chat(array_of(messages, count, "messages"), settings));
  });
}

caravan_error* caravan_next(caravan_stream* stream, double seconds, const caravan_piece** piece) {
  return guarded([&] {
    const caravan_piece*& next = result(piece, "piece");
    next = required(stream, "stream").next(seconds);
  });
}

void caravan_cancel(caravan_stream* stream) {
  if (stream != nullptr) stream->cancel();
}

void caravan_end(caravan_stream* stream) {
  // In a forked child, another thread may have held the lock that ending takes.
  if (stream != nullptr && !stream->is_forked()) delete stream;
}

caravan_error* caravan_embed(caravan_model* model, const char* const* texts, const size_t* sizes, size_t count,
                             const char* settings, caravan_go_on go_on, void* user, float** vectors,
                             size_t* dimensions) {
  return guarded([&] {
    result(vectors, "vectors");
    result(dimensions, "dimensions");
    Model& loaded = *required(model, "model").shared;
    std::vector<std::string_view> checked;
    for (const char* text : array_of(texts, count, "texts")) {
      const std::string name = fmt::format("text {}", checked.size());
      const size_t size = text == nullptr ? 0 : sizes == nullptr ? std::strlen(text) : sizes[checked.size()];
      if (size == 0) fail("{} is empty, and so has no embedding", name);
      checked.push_back(checked_text({text, size}, name));
    }
    const std::vector<float> rows = loaded.embed(checked, asks_to_truncate(settings), {go_on, user});
    const size_t width = loaded.enter().spec().width;
    *vectors = copy_out<float>(rows);
    *dimensions = width;
  });
}
