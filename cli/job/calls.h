/* TCP between launchers: it proves an interface, and then joins each box to the head. Nothing here blocks. */
#ifndef ARX_CLI_JOB_CALLS_H
#define ARX_CLI_JOB_CALLS_H

#include <assert.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

/* A launcher listens on one of these, counted from ARX_PORT. */
enum { JOB_FIRST_PORT = 90, JOB_PORTS = 10 };

typedef enum job_note_kind {
  JOB_NOTE_PROBE = 1, /* to each address of a box */
  JOB_NOTE_JOIN,      /* to the head */
  JOB_NOTE_START,     /* from the head: `rank` is the receiver's, and `number` the framework's port */
  /* What has become of the box `about`: */
  JOB_NOTE_EXITED,      /* its command has, with status `number` */
  JOB_NOTE_DIED,        /* its command has, of signal `number` */
  JOB_NOTE_INTERRUPTED, /* its command has ended well, but after the launcher got signal `number` */
  JOB_NOTE_KILLED,      /* its launcher was */
  JOB_NOTE_SILENT,      /* the box no longer answers */
  JOB_NOTE_CUT_SHORT,
  JOB_NOTE_ALL_SUCCEEDED,
  JOB_NOTE_KINDS
} job_note_kind;

/* It crosses the wire. A roster's number is known only on the fabric, so it keeps the LAN's strangers out. */
typedef struct job_note {
  uint64_t roster;
  uint16_t kind, number;
  uint8_t from, to, about; /* positions in the roster */
  uint8_t rank;
} job_note;
static_assert(sizeof(job_note) == 16, "a note crosses the wire");

typedef enum job_outcome { JOB_PENDING, JOB_DONE, JOB_BROKEN } job_outcome;

/* These give a socket, or -1. */
int job_listen(int port);
int job_dial(struct in_addr address, int port);

/* After JOB_BROKEN, errno says why, and is 0 if the far end closed. */
job_outcome job_note_send(int fd, const job_note *note);
job_outcome job_note_receive(int fd, job_note *note);

/* Breaks the connection once the far box has been silent for so long. Its kernel answers for a frozen
 * process. */
void job_limit_silence(int fd, int seconds);

/* Closes a socket unless it is -1, and makes it so. */
void job_hang_up(int *fd);

#endif
