/* Faults that tests ask for, and the counts that they check. */
#ifndef ARX_TESTS_RIG_WIRE_FAULTS_H
#define ARX_TESTS_RIG_WIRE_FAULTS_H

#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* See wire_counts. */
extern struct tally { _Atomic long pds, regions, cqs, qps, registered_bytes, registrations, misuses; } tally;

/* Of the fault `shuffle`, plus one; 0 without that fault. */
extern _Atomic uint64_t shuffle_seed;

bool faults_apply(const char *faults);

/* Counts a registration, and returns whether it is to fail. */
bool faults_refuse_registration(size_t bytes);

void faults_delay_set_up(void);

/* The two ways in which verbs fail. */
static inline int fail(int error) { return errno = error; }

static inline void *refuse(int error) {
  errno = error;
  return NULL;
}

/* Counts and prints what the caller did wrong, and fails with `error`. */
int misuse(int error, const char *what);

#endif
