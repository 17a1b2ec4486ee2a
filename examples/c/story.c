/* Writes 16 more tokens of a story that is kept in a file. Given a text, it starts a new one. */
#include <sluice/sluice.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void require(bool is_fine) {
  if (is_fine) return;
  fprintf(stderr, "%s\n", sluice_last_error());
  exit(1);
}

static bool print(sluice_token token, const char* text, size_t size, void* stream) {
  (void)token;
  return fwrite(text, 1, size, stream) == size;
}

int main(int argc, char** argv) {
  if (argc != 3 && argc != 4) {
    fputs("usage: story MODEL FILE [OPENING]\n", stderr);
    return 2;
  }
  sluice_model* model = sluice_load(argv[1], NULL);
  require(model != NULL);
  sluice_sequence* story = argc == 4 ? sluice_new_sequence(model) : sluice_restore(model, argv[2]);
  require(story != NULL);
  if (argc == 4) {
    size_t count = 0;
    sluice_token* opening = sluice_raw_prompt(model, argv[3], strlen(argv[3]), &count);
    require(opening != NULL && sluice_prefill(story, opening, count, NULL, NULL) == SLUICE_OK);
    sluice_free(opening);
  }

  sluice_generate_options options;
  require(sluice_advised_options(model, &options) == SLUICE_OK);
  options.max_tokens = 16;
  require(sluice_generate(story, &options, print, stdout) != SLUICE_FAILED);
  require(sluice_save(story, argv[2]) == SLUICE_OK);
  sluice_free_sequence(story);
  sluice_free_model(model);
  return 0;
}
