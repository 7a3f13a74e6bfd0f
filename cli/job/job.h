/* `arx run --boxes`: one command on several boxes.
 *
 * The launcher, which the user started, has two children in turn. The first meets the other boxes over the
 * fabric and exits, so that no thread, lane or pinned page of it lasts into the job. The second, the keeper,
 * runs the command and holds a TCP connection to the head. Launcher and keeper each clear up if the other is
 * killed. */
#ifndef ARX_CLI_JOB_JOB_H
#define ARX_CLI_JOB_JOB_H

#include <stdbool.h>

enum { JOB_MAX_BOXES = 16, JOB_NAME_BYTES = 64, JOB_NONE = -1 };

/* Launchers meet with this in front of their ARX_JOB. */
#define JOB_MEETING_PREFIX "run:"

typedef struct job_options {
  int boxes;
  const char *head; /* a box's name, or NULL */
  int wait_s, silence_s, grace_s;
  bool plugins_only;
} job_options;

/* Returns the exit status, which is 0 only if the command has succeeded on every box or was told to stop. */
int job_run(const job_options *options, char **command);

#endif
