/* The programs that `arx run` knows, and the flags of theirs that it uses. hook.c uses this file too, in
 * every process of a job, so it depends on nothing but the C library. */
#ifndef ARX_CLI_JOB_FRAMEWORKS_H
#define ARX_CLI_JOB_FRAMEWORKS_H

#include <stdbool.h>
#include <stddef.h>

#define JOB_LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

typedef enum job_flag {
  JOB_BOXES,
  JOB_PROCESSES, /* in the whole job */
  JOB_ADDRESS,
  JOB_PORT,
  JOB_ENDPOINT,    /* address:port */
  JOB_COORDINATOR, /* a second flag for the head's address */
  /* The flags from here on may differ between the boxes of one job. */
  JOB_RANK,
  JOB_HEADLESS, /* takes no value, and is for every box but the head */
  JOB_REPLICA,  /* these two number a box's data-parallel replicas, which start at 0 on the head */
  JOB_FIRST_REPLICA,
  JOB_API_SERVERS, /* these two are refused beside JOB_HEADLESS */
  JOB_GRPC_PORT,
  JOB_FLAGS
} job_flag;

/* In the lists below, each entry is a FLAG or a FLAG=VALUE. */
typedef struct job_spelling {
  const char *name, *alias;
  const char *variable;      /* a variable that the framework reads instead of the flag */
  const char *const *unless; /* never add the flag if the command has one of these */
} job_spelling;

typedef struct job_framework {
  job_spelling flags[JOB_FLAGS];
  bool is_server;           /* it runs until it is stopped */
  const char *const *alone; /* with one of these, the flags cannot join several boxes */
  /* The flags that take no value. Set only for launchers, whose flags end at the script's name: the list is
   * needed to tell that name from a flag's value. */
  const char *const *switches;
  /* The flags and variables that take sums away from NCCL, and the values with which such a flag does not. */
  const char *const *own_sums, *const *own_sums_variables, *const *nccl_sums;
  const char *deterministic; /* the flag that --deterministic adds */
  const char *worker;        /* the flag that names a worker's class, which becomes JOB_WORKER */
} job_framework;

#define JOB_WORKER "arx_serving.vllm_worker.Worker"

/* One way to start a framework: `PROGRAM [VERB]`, or `python -m MODULE [VERB]`. */
typedef struct job_entry {
  const job_framework *framework;
  const char *program, *module, *verb;
  const struct job_entry *headless; /* the module to run instead, if this one ignores JOB_HEADLESS */
} job_entry;

/* If the words start a framework, returns how, and sets `length` to the number of words before its flags. */
const job_entry *job_find_entry(char *const *words, int *length);

/* hook.c starts a framework as `$JOB_PROGRAM_VARIABLE run JOB_STAND_IN PATH WORD...`. The variable is empty
 * below a framework that has its flags, since what that one starts is its own business. */
#define JOB_PROGRAM_VARIABLE "_ARX_PROGRAM"
#define JOB_STAND_IN "--stand-in"

#endif
