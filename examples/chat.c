/* Streams one reply: chat MODEL QUESTION */
#include <caravan.h>
#include <stdio.h>

static caravan_error* answer(caravan_model* model, const char* question) {
  const caravan_message message = {"user", question};
  caravan_stream* stream = NULL;
  const caravan_piece* piece = NULL;
  caravan_error* error = caravan_chat(model, &message, 1, "{\"max_tokens\": 200, \"temperature\": 0}", &stream);
  while (!error && !(error = caravan_next(stream, -1, &piece)) && piece) {
    fwrite(piece->text, 1, piece->text_size, stdout);
    if (piece->is_last) putchar('\n');
    fflush(stdout);
  }
  caravan_end(stream);
  return error;
}

int main(int count, char** arguments) {
  if (count != 3) {
    fputs("Usage: chat MODEL QUESTION\n", stderr);
    return 2;
  }
  caravan_model* model = NULL;
  caravan_error* error = caravan_load(arguments[1], NULL, NULL, NULL, &model);
  if (!error) error = answer(model, arguments[2]);
  caravan_close(model);
  if (!error) return 0;
  fprintf(stderr, "error: %s\n", error->message);
  caravan_free(error);
  return 1;
}
