/* What the user has already said of this box's place in the job, by flag or by variable. */
#ifndef ARX_CLI_JOB_WISHES_H
#define ARX_CLI_JOB_WISHES_H

#include <stdint.h>

#include "base/settings.h"
#include "cli/job/job.h"

typedef struct job_wishes {
  job_options options;
  int rank;                        /* or JOB_NONE */
  char address[ARX_SETTING_BYTES]; /* the head's, or "" */
  bool has_address;                /* it is this box's */
  int port;                        /* the head's: the user's, or else one that is free here */
  bool port_is_given;
  long tuner_mode;
  uint64_t command; /* equal where the commands are; 0 in a job that has a name */
} job_wishes;

/* A port that it picks is kept from other launchers until this process and its children have exited. */
arx_status job_wishes_read(const job_options *options, char **command, job_wishes *wishes, arx_error *error);

#endif
