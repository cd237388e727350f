/* Uses the installed library as a C program would: checks SCENARIO MODEL. test_c_api.py builds and runs it. */
#include <caravan.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) check((condition) != 0, #condition, __LINE__)
#define OK(call) check_error(call, 0, "", __LINE__)
#define FAILS(call, code, words) check_error(call, code, words, __LINE__)

enum { kReplyBytes = 4096, kCallers = 4, kLoads = 100 };

static const char* const kShort = "{\"max_tokens\": 12, \"temperature\": 0}";
static const char* const kEndless = "{\"grammar\": \"root ::= \\\"a\\\"{900}\"}";
static const char* model_name;

static void check(int holds, const char* what, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: %s\n", line, what);
  exit(1);
}

static void check_error(caravan_error* error, int code, const char* words, int line) {
  check(error ? error->code == code && strstr(error->message, words) : code == 0, error ? error->message : "no error",
        line);
  caravan_free(error);
}

static caravan_model* load(void) {
  caravan_model* model = NULL;
  OK(caravan_load(model_name, "{\"max_context\": 1024}", NULL, NULL, &model));
  return model;
}

/* Ends the stream. */
static void read_reply(caravan_stream* stream, char* text) {
  const caravan_piece* piece = NULL;
  size_t size = 0;
  do {
    OK(caravan_next(stream, -1, &piece));
    CHECK(piece && piece->token >= 0 && strlen(piece->text) == piece->text_size);
    CHECK(size + piece->text_size < kReplyBytes);
    memcpy(text + size, piece->text, piece->text_size + 1);
    size += piece->text_size;
    CHECK(!piece->is_last == !piece->finish_reason && !piece->is_last == !piece->json);
  } while (!piece->is_last);
  OK(caravan_next(stream, -1, &piece));
  CHECK(!piece);
  caravan_end(stream);
}

struct Caller {
  caravan_model* model;
  char text[kReplyBytes];
};

static void* ask(void* argument) {
  struct Caller* caller = argument;
  const caravan_message message = {"user", "What is the capital of France?"};
  caravan_stream* stream = NULL;
  OK(caravan_chat(caller->model, &message, 1, kShort, &stream));
  read_reply(stream, caller->text);
  return NULL;
}

static void check_threads(caravan_model* model) {
  struct Caller alone = {model, ""};
  struct Caller callers[kCallers];
  pthread_t threads[kCallers];
  ask(&alone);
  for (int index = 0; index < kCallers; ++index) {
    callers[index].model = model;
    CHECK(pthread_create(&threads[index], NULL, ask, &callers[index]) == 0);
  }
  for (int index = 0; index < kCallers; ++index) {
    pthread_join(threads[index], NULL);
    CHECK(strcmp(callers[index].text, alone.text) == 0);
  }
  puts(alone.text);
}

static void check_tokens(caravan_model* model) {
  const char text[] = "<|im_end|>na\xC3\xAFve";
  for (int flags = 0; flags <= CARAVAN_SPECIAL; flags += CARAVAN_SPECIAL) {
    int32_t* ids = NULL;
    char* back = NULL;
    size_t count = 0;
    size_t size = 0;
    OK(caravan_tokenize(model, text, strlen(text), flags, &ids, &count));
    OK(caravan_detokenize(model, ids, count, flags, &back, &size));
    CHECK(size == strlen(text) && strcmp(back, text) == 0);
    for (size_t index = 0; index < count; ++index) printf("%d%c", ids[index], index + 1 < count ? ' ' : '\n');
    caravan_free(ids);
    caravan_free(back);
  }
}

static int stop_at_once(void* calls) {
  ++*(int*)calls;
  return 0;
}

static void check_embeddings(caravan_model* model) {
  const char* const texts[] = {"one", "two words", "one"};
  float* vectors = NULL;
  size_t width = 0;
  OK(caravan_embed(model, texts, NULL, 3, NULL, NULL, NULL, &vectors, &width));
  double squares = 0;
  for (size_t index = 0; index < width; ++index) {
    CHECK(vectors[index] == vectors[2 * width + index]);
    squares += vectors[width + index] * vectors[width + index];
  }
  CHECK(fabs(squares - 1) < 1e-4 && vectors[0] != vectors[width]);
  caravan_free(vectors);
  int calls = 0;
  FAILS(caravan_embed(model, texts, NULL, 3, NULL, stop_at_once, &calls, &vectors, &width), CARAVAN_CANCELLED,
        "cancelled");
  CHECK(calls == 1 && !vectors && width == 0);
}

static void* cancel(void* stream) {
  caravan_cancel(stream);
  return NULL;
}

static void check_cancelling(caravan_model* model) {
  caravan_stream* stream = NULL;
  const caravan_piece* piece = NULL;
  caravan_error* error = NULL;
  pthread_t thread;
  OK(caravan_generate(model, "Go on", kEndless, &stream));
  OK(caravan_next(stream, -1, &piece));
  CHECK(pthread_create(&thread, NULL, cancel, stream) == 0);
  while (!error && piece) error = caravan_next(stream, -1, &piece);
  FAILS(error, CARAVAN_CANCELLED, "cancelled");
  pthread_join(thread, NULL);
  caravan_end(stream);
}

static void check_errors(caravan_model* model) {
  caravan_model* other = model;
  caravan_stream* stream = NULL;
  int calls = 0;
  FAILS(caravan_load("./absent.gguf", NULL, NULL, NULL, &other), CARAVAN_LOAD_FAILED, "absent.gguf");
  CHECK(!other);
  FAILS(caravan_load(NULL, NULL, NULL, NULL, &other), CARAVAN_BAD_INPUT, "`name`");
  FAILS(caravan_load(model_name, "{\"thread\": 1}", NULL, NULL, &other), CARAVAN_BAD_INPUT, "\"thread\"");
  FAILS(caravan_load(model_name, "{\"kv\": 8}", NULL, NULL, &other), CARAVAN_BAD_INPUT, "kv");
  FAILS(caravan_load(model_name, "threads=1", NULL, NULL, &other), CARAVAN_BAD_INPUT, "`options`");
  FAILS(caravan_load(model_name, "{\"max_memory\": \"9M\"}", NULL, NULL, &other), CARAVAN_LOAD_FAILED, "not fit");
  FAILS(caravan_load(model_name, NULL, stop_at_once, &calls, &other), CARAVAN_CANCELLED, "cancelled");
  FAILS(caravan_generate(NULL, "a", NULL, &stream), CARAVAN_BAD_INPUT, "`model`");
  FAILS(caravan_generate(model, "a\xFF", NULL, &stream), CARAVAN_BAD_INPUT, "UTF-8 at byte 1");
  FAILS(caravan_generate(model, "a", "{\"top_p\": 2}", &stream), CARAVAN_BAD_INPUT, "top_p");
  FAILS(caravan_generate(model, "a", "{\"prompt\": \"b\"}", &stream), CARAVAN_BAD_INPUT, "once");
  FAILS(caravan_chat(model, NULL, 0, NULL, &stream), CARAVAN_BAD_INPUT, "messages");
  char digits[2000] = "";
  memset(digits, '7', sizeof digits - 1);
  FAILS(caravan_generate(model, digits, NULL, &stream), CARAVAN_CONTEXT_EXCEEDED, "1024");
  const char* const texts[] = {digits};
  float* vector = NULL;
  size_t width = 0;
  FAILS(caravan_embed(model, texts, NULL, 1, NULL, NULL, NULL, &vector, &width), CARAVAN_CONTEXT_EXCEEDED, "truncate");
  FAILS(caravan_embed(model, texts, NULL, 1, "{\"cut\": 1}", NULL, NULL, &vector, &width), CARAVAN_BAD_INPUT, "cut");
  FAILS(caravan_load(model_name, "{\"split\": \"tensor\"}", NULL, NULL, &other), CARAVAN_BAD_INPUT, "workers");
  FAILS(caravan_chat(model, NULL, 0, "{\"messages\": [{\"role\": \"user\", \"text\": \"a\"}]}", &stream),
        CARAVAN_BAD_INPUT, "content");
  const caravan_piece* piece = NULL;
  OK(caravan_generate(model, "a", "{\"max_token\": 1, \"top_k\": 1}", &stream));
  OK(caravan_next(stream, -1, &piece));
  CHECK(strcmp(piece->warning, "max_token is not a setting, and was ignored") == 0);
  caravan_end(stream);
  const int32_t id = 1 << 30;
  char* bytes = NULL;
  size_t size = 0;
  FAILS(caravan_detokenize(model, &id, 1, 0, &bytes, &size), CARAVAN_BAD_INPUT, "no token 1073741824");
  FAILS(caravan_detokenize(model, NULL, 0, CARAVAN_ADD_BOS, &bytes, &size), CARAVAN_BAD_INPUT, "flags 1");
}

static void check_fork(caravan_model* model) {
  fflush(stdout);
  const pid_t child = fork();
  if (child == 0) {
    char* json = NULL;
    FAILS(caravan_describe(model, &json), CARAVAN_RUN_FAILED, "forked");
    caravan_close(model);
    _exit(0);
  }
  int status = 1;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

/* A stream keeps its model. */
static void close_while_writing(caravan_model* model) {
  caravan_stream* stream = NULL;
  char text[kReplyBytes];
  OK(caravan_generate(model, "ab", "{\"max_tokens\": 3, \"grammar\": \"root ::= [a-z]+\"}", &stream));
  caravan_close(model);
  read_reply(stream, text);
  CHECK(text[0] != '\0');
}

static void use_everything(void) {
  caravan_model* model = load();
  char* json = NULL;
  OK(caravan_describe(model, &json));
  puts(json);
  caravan_free(json);
  check_tokens(model);
  check_threads(model);
  check_embeddings(model);
  check_cancelling(model);
  check_errors(model);
  check_fork(model);
  close_while_writing(model);
}

/* Prints the process's state after each, for the test to compare. */
static void load_many_times(void) {
  for (int count = 0; count < kLoads; ++count) {
    close_while_writing(load());
    char line[256];
    FILE* status = fopen("/proc/self/status", "r");
    CHECK(status);
    while (fgets(line, sizeof line, status)) fputs(line, stdout);
    fclose(status);
    const int lowest_free = dup(0);
    printf("Descriptor: %d\n", lowest_free);
    close(lowest_free);
  }
}

int main(int count, char** arguments) {
  CHECK(count == 3 && caravan_api_version() == CARAVAN_API_VERSION);
  model_name = arguments[2];
  caravan_set_verbosity(0);
  if (strcmp(arguments[1], "loads") == 0) {
    load_many_times();
  } else {
    use_everything();
  }
  return 0;
}
