/* Caravan's C API. docs/c.md has the options, the settings and an example.
 *
 * Text is UTF-8. A call that can fail returns NULL, or an error that the caller frees; its results are then NULL or 0.
 * Any number of threads may use one model, and their requests run together. A stream is for one thread at a time.
 * Later versions only add: functions, flags, error codes, finish reasons, JSON fields, and members at the end of
 * caravan_error and caravan_piece. So pass over values that you do not know, and never make those two structs yourself.
 */
#ifndef CARAVAN_H
#define CARAVAN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CARAVAN_API_VERSION 1
#define CARAVAN_API __attribute__((visibility("default")))

enum {
  CARAVAN_BAD_INPUT = 1,        /* an argument, option or setting is wrong */
  CARAVAN_CONTEXT_EXCEEDED = 2, /* the prompt does not fit */
  CARAVAN_LOAD_FAILED = 3,      /* the model is missing, damaged or too large, or its device cannot be used */
  CARAVAN_RUN_FAILED = 4,       /* the model, its device or the memory failed; the request was not at fault */
  CARAVAN_CANCELLED = 5
};

typedef struct caravan_error {
  int code;
  const char* message; /* what, why and what to do */
} caravan_error;

typedef struct caravan_model caravan_model;
typedef struct caravan_stream caravan_stream;

/* Never grows. Any other field of a message goes in the settings' "messages". */
typedef struct caravan_message {
  const char* role;
  const char* content;
} caravan_message;

/* What one token adds to a reply. Texts may be empty, end in a NUL, and never split a character. */
typedef struct caravan_piece {
  const char* text;
  size_t text_size;
  const char* reasoning;
  size_t reasoning_size;
  int32_t token;
  int32_t choice;            /* 0 unless the settings ask for several replies */
  const char* finish_reason; /* in a choice's last piece "stop", "length" or "tool_calls"; otherwise NULL */
  int is_last;               /* of the whole stream */
  /* OpenAI's form, with tool calls, log-probabilities and counts. With "stream": true in the settings, an array of the
   * chunks that this piece adds. Otherwise the whole answer in the last piece, and NULL in the others. */
  const char* json;
  const char* warning; /* in the first piece, the settings that have no effect; otherwise NULL */
} caravan_piece;

/* Called now and then on the calling thread. Returning 0 ends the call with CARAVAN_CANCELLED. May be NULL. */
typedef int (*caravan_go_on)(void* user);

/* The library's release, such as "0.1.0", and the CARAVAN_API_VERSION that it was built with. */
CARAVAN_API const char* caravan_version(void);
CARAVAN_API int caravan_api_version(void);
/* What the process writes to standard error: 0 nothing, 1 (the default) the device, the plan and downloads, 2 more. */
CARAVAN_API void caravan_set_verbosity(int level);
/* For errors, and for what a call returns through a pointer that is not const. Takes NULL. */
CARAVAN_API void caravan_free(void* memory);

/* `name` is anything that `caravan run` takes, and is downloaded if need be. `options` is a JSON object, or NULL. */
CARAVAN_API caravan_error* caravan_load(const char* name, const char* options, caravan_go_on go_on, void* user,
                                        caravan_model** model);
/* The memory is released once the model's streams have ended too. No other call on `model` may be under way. */
CARAVAN_API void caravan_close(caravan_model* model);
/* A JSON object: the device, the context, the special tokens and so on. */
CARAVAN_API caravan_error* caravan_describe(caravan_model* model, char** json);

enum {
  CARAVAN_ADD_BOS = 1, /* tokenizing: start with the model's first token, if it uses one */
  CARAVAN_SPECIAL = 2  /* both ways: text such as <|im_end|> stands for its control token */
};

CARAVAN_API caravan_error* caravan_tokenize(caravan_model* model, const char* text, size_t size, int flags,
                                            int32_t** ids, size_t* count);
/* Each token's bytes, joined, and then a NUL. They may start with a space, or end inside a character. */
CARAVAN_API caravan_error* caravan_detokenize(caravan_model* model, const int32_t* ids, size_t count, int flags,
                                              char** bytes, size_t* size);

/* Both start a reply, which is then written in the background. `settings` is NULL, or a JSON object with the fields of
 * OpenAI's completions or chat completions. It holds "prompt" or "messages" itself if that argument is NULL. */
CARAVAN_API caravan_error* caravan_generate(caravan_model* model, const char* prompt, const char* settings,
                                            caravan_stream** stream);
CARAVAN_API caravan_error* caravan_chat(caravan_model* model, const caravan_message* messages, size_t count,
                                        const char* settings, caravan_stream** stream);
/* Waits for the next piece, which is good until the next call on the stream. `piece` is NULL after the last one, and
 * when `seconds` have passed; a negative `seconds` is no limit. */
CARAVAN_API caravan_error* caravan_next(caravan_stream* stream, double seconds, const caravan_piece** piece);
/* Stops the work; caravan_next then gives CARAVAN_CANCELLED. Safe from any thread until the stream is ended. Takes
 * NULL. */
CARAVAN_API void caravan_cancel(caravan_stream* stream);
/* Stops the work, and frees the stream. Takes NULL. */
CARAVAN_API void caravan_end(caravan_stream* stream);

/* `vectors` gets `count` rows of `dimensions` floats, each of length 1. `sizes` may be NULL if every text ends in a
 * NUL. `settings` is NULL, or {"truncate": true} to cut a text that does not fit the context. */
CARAVAN_API caravan_error* caravan_embed(caravan_model* model, const char* const* texts, const size_t* sizes,
                                         size_t count, const char* settings, caravan_go_on go_on, void* user,
                                         float** vectors, size_t* dimensions);

#ifdef __cplusplus
}
#endif

#endif
