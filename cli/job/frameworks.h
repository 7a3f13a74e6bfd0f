/* The flags with which vLLM, SGLang and torchrun are told of the other boxes. */
#ifndef ARX_CLI_JOB_FRAMEWORKS_H
#define ARX_CLI_JOB_FRAMEWORKS_H

#include "base/settings.h"

/* What a flag gives. An endpoint is address:port. JOB_WORKER is a switch, for every box but the head. */
typedef enum job_flag {
  JOB_BOXES,
  JOB_RANK,
  JOB_ADDRESS,
  JOB_PORT,
  JOB_ENDPOINT,
  JOB_WORKER,
  JOB_FLAGS
} job_flag;
typedef char job_values[JOB_FLAGS][ARX_SETTING_BYTES + 16];

/* The value that the user has given the command's framework, or NULL. */
const char *job_flag_given(char **command, job_flag which);

/* Whether the word belongs to a flag that differs from box to box, such as --node-rank. */
bool job_word_is_per_box(char **command, int word);

/* Whether torchrun has a dynamic rendezvous and no endpoint, and so would meet on localhost. */
bool job_lacks_endpoint(char **command);

bool job_is_doctor(char **command);

/* The command with the flags that it lacks, or NULL when memory runs out. The caller frees the array, and not
 * the words. The new words are also appended to `added`. */
char **job_add_flags(char **command, job_values values, bool is_head, char added[ARX_ERROR_BYTES]);

#endif
