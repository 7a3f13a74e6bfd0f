/* NCCL's log: the one place where it tells which network and which ring it uses. */
#ifndef ARX_NCCL_LOG_H
#define ARX_NCCL_LOG_H

#include <arx/arx.h>
#include <stdbool.h>

typedef struct nccl_setup {
  char network[32];
  int channels;             /* the number of channels, or 0 when the log does not say */
  int order[ARX_MAX_RANKS]; /* the ranks in the order of channel 0's ring */
} nccl_setup;

/* Makes this process's NCCL write its log to `path`. */
void nccl_log_redirect(const char *path);

/* Returns what rank 0's log, at `path`, says of the latest communicator. */
nccl_setup nccl_log_read(const char *path, int world);

/* Copies the whole log to standard error if the user's NCCL_DEBUG is INFO or TRACE. Otherwise it copies the
 * first few warnings if `with_warnings` is true, and nothing if it is false. */
void nccl_log_show(const char *path, bool with_warnings);

#endif
