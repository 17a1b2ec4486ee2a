/* Sluice's C API. Each function mirrors its counterpart in sluice.hpp, which documents the contracts.
 *
 * A function that fails returns NULL or a negative number, and sluice_last_error() then says why. Strings are
 * UTF-8. Each `user` pointer is passed to the callback that it accompanies. */
#ifndef SLUICE_SLUICE_H
#define SLUICE_SLUICE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(default)
#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-using, readability-identifier-naming): this is C. */
typedef struct sluice_model sluice_model;
typedef struct sluice_request sluice_request;
typedef struct sluice_sequence sluice_sequence;
typedef int32_t sluice_token;

/* A progress callback. It returns false to stop the work. */
typedef bool (*sluice_on_progress)(uint64_t done, uint64_t total, void* user);
/* A token callback. It returns false to stop generating. `text` is `size` bytes followed by a NUL. */
typedef bool (*sluice_on_token)(sluice_token token, const char* text, size_t size, void* user);

/* Options for sluice_load(). A zero-initialized struct selects the defaults. */
typedef struct sluice_load_options {
  size_t threads;
  uint64_t memory;
  bool exact;
  bool cuda;
  const char* quantize;
  const char* chat_template;
  sluice_on_progress on_progress;
  void* user;
  const char* pooling;
} sluice_load_options;

typedef struct sluice_message {
  const char* role;
  const char* content;
} sluice_message;

/* Options for sluice_generate(). Initialize them with sluice_advised_options(). */
typedef struct sluice_generate_options {
  float temperature;
  size_t top_k;
  float top_p;
  float min_p;
  float repetition_penalty;
  float presence_penalty;
  float frequency_penalty;
  uint64_t seed;
  size_t max_tokens;
  bool ignore_stop_tokens;
} sluice_generate_options;

typedef enum sluice_status {
  SLUICE_FAILED = -1,
  SLUICE_OK = 0,
  SLUICE_STOP_TOKEN = 1,
  SLUICE_MAX_TOKENS = 2,
  SLUICE_CONTEXT_FULL = 3,
  SLUICE_CANCELLED = 4
} sluice_status;
/* NOLINTEND(modernize-use-using, readability-identifier-naming) */

const char* sluice_version(void);
/* Returns the message of this thread's last failed call. It is valid until the thread's next failure. */
const char* sluice_last_error(void);
void sluice_on_warning(void (*handler)(const char* message, void* user), void* user);

/* `options` may be NULL. A model may be freed before its sequences. */
sluice_model* sluice_load(const char* name, const sluice_load_options* options);
void sluice_free_model(sluice_model* model);
/* Returns the model's context length, or 0 on failure. */
size_t sluice_context_length(const sluice_model* model);
/* Fills `options` with the model's default sampling parameters, a random seed and no token limit. */
sluice_status sluice_advised_options(const sluice_model* model, sluice_generate_options* options);

/* Tokenizes plain text. Free the result with sluice_free(). */
sluice_token* sluice_tokenize(const sluice_model* model, const char* text, size_t size, size_t* count);
/* Tokenizes a prompt, recognizing special tokens. Free the result with sluice_free(). */
sluice_token* sluice_raw_prompt(const sluice_model* model, const char* text, size_t size, size_t* count);
/* Applies the chat template to `size` messages and tokenizes them. Free the result with sluice_free(). */
sluice_token* sluice_chat_prompt(const sluice_model* model, const sluice_message* messages, size_t size,
                                 size_t* count);
/* Returns text of `*size` bytes followed by a NUL. Free the result with sluice_free(). */
char* sluice_detokenize(const sluice_model* model, const sluice_token* tokens, size_t count, size_t* size);
void sluice_free(void* result);

/* Starts a chat-completions request. `body` is JSON of `size` bytes. */
sluice_request* sluice_submit(const sluice_model* model, const char* body, size_t size);
/* These start a request for embeddings or for a ranking, whose one event is the response. */
sluice_request* sluice_embed(const sluice_model* model, const char* body, size_t size);
sluice_request* sluice_rerank(const sluice_model* model, const char* body, size_t size);
/* Sets `*event` to NUL-terminated JSON that is valid until the next call, or to NULL if no event is left. */
sluice_status sluice_next(sluice_request* request, const char** event);
sluice_status sluice_cancel(sluice_request* request);
void sluice_free_request(sluice_request* request);

sluice_sequence* sluice_new_sequence(const sluice_model* model);
sluice_sequence* sluice_fork(const sluice_sequence* sequence);
sluice_sequence* sluice_restore(const sluice_model* model, const char* file);
sluice_status sluice_save(const sluice_sequence* sequence, const char* file);
void sluice_free_sequence(sluice_sequence* sequence);

/* Returns the tokens. The sequence owns the array, which is valid until the sequence changes. */
const sluice_token* sluice_tokens(const sluice_sequence* sequence, size_t* count);
/* Returns the next token's logits. The sequence owns the array, which is valid until the sequence changes. */
const float* sluice_logits(sluice_sequence* sequence, size_t* count);

/* Returns SLUICE_OK, or SLUICE_CANCELLED if the callback stopped the prefill. The callback may be NULL. */
sluice_status sluice_prefill(sluice_sequence* sequence, const sluice_token* tokens, size_t count,
                             sluice_on_progress on_progress, void* user);
/* Returns the reason why generation ended. The callback may be NULL. */
sluice_status sluice_generate(sluice_sequence* sequence, const sluice_generate_options* options,
                              sluice_on_token on_token, void* user);

#ifdef __cplusplus
}
#endif
#pragma GCC visibility pop

#endif
