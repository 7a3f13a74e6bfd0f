/* The flags with which vLLM, SGLang and torchrun are told of the other boxes. */
#ifndef ARX_CLI_JOB_FRAMEWORKS_H
#define ARX_CLI_JOB_FRAMEWORKS_H

#include <stdbool.h>
#include <stddef.h>

/* What a flag gives. An endpoint is address:port. JOB_WORKER is a switch, for every box but the head. */
typedef enum job_fact {
  JOB_BOXES,
  JOB_RANK,
  JOB_ADDRESS,
  JOB_PORT,
  JOB_ENDPOINT,
  JOB_WORKER,
  JOB_FACTS
} job_fact;

/* The value that the user has given the command's framework, or NULL. */
const char *job_flag_given(char **command, job_fact fact);

/* Whether this word is one of a flag that differs from box to box. */
bool job_word_is_per_box(char **command, int word);

/* Whether torchrun has another rendezvous than the static one, and no endpoint: it then meets on localhost.
 */
bool job_lacks_endpoint(char **command);

bool job_is_doctor(char **command);

/* The command with the flags that it lacks; a NULL value leaves its flag out. NULL when memory runs out.
 * The caller frees the array, and not the words. The new words are also appended to `added`. */
char **job_add_flags(char **command, const char *const values[JOB_FACTS], char *added, size_t capacity);

#endif
