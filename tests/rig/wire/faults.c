#include "tests/rig/wire/faults.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/rig/wire/gids.h"
#include "tests/rig/wire/wire.h"

struct tally tally;
_Atomic uint64_t shuffle_seed;
static _Atomic long first_refused, refused_count, set_up_us;
static _Atomic bool obey_memlock;

int misuse(int error, const char *what) {
  tally.misuses++;
  fprintf(stderr, "wire: misuse: %s\n", what);
  return fail(error);
}

wire_counts wire_count(void) {
  return (wire_counts){tally.pds,           tally.regions, tally.cqs, tally.qps, tally.registered_bytes,
                       tally.registrations, tally.misuses};
}

bool faults_refuse_registration(size_t bytes) {
  long nth = ++tally.registrations;
  struct rlimit limit;
  if (nth >= first_refused && (refused_count < 0 || nth < first_refused + refused_count)) return true;
  return obey_memlock && !getrlimit(RLIMIT_MEMLOCK, &limit) &&
         tally.registered_bytes + bytes > limit.rlim_cur;
}

void faults_delay_set_up(void) {
  if (set_up_us) usleep((useconds_t)set_up_us);
}

static bool parse_number(const char *text, double *number) {
  char *end;
  *number = strtod(text, &end);
  return end != text && !*end && *number >= 0;
}

static bool apply_to_process(const char *name, double number) {
  bool onwards = !strcmp(name, "refuse_registrations_from");
  if (onwards || !strcmp(name, "refuse_registration")) {
    first_refused = tally.registrations + (long)number;
    refused_count = number == 0 ? 0 : onwards ? -1 : 1;
  } else if (!strcmp(name, "memlock")) {
    obey_memlock = number != 0;
  } else if (!strcmp(name, "set_up_ms")) {
    set_up_us = (long)(number * 1000);
  } else if (!strcmp(name, "shuffle")) {
    shuffle_seed = (uint64_t)number + 1;
  } else {
    return false;
  }
  return true;
}

static bool apply_to_port(port *p, const char *name, double number) {
  double ns_per_byte = number > 0 ? 8 / number : 0;
  if (!strcmp(name, "mute"))
    p->mute = number != 0;
  else if (!strcmp(name, "hang"))
    p->hung = number != 0;
  else if (!strcmp(name, "gbps"))
    p->out.ns_per_byte = p->in.ns_per_byte = ns_per_byte;
  else if (!strcmp(name, "duplex_gbps"))
    p->both.ns_per_byte = ns_per_byte;
  else
    return false;
  p->slow = p->out.ns_per_byte > 0 || p->both.ns_per_byte > 0;
  return true;
}

/* [DEVICE:]NAME=VALUE */
static bool apply(char *value) {
  char *name = strsep(&value, "=");
  double number;
  if (!value) return false;
  if (!strchr(name, ':')) return parse_number(value, &number) && apply_to_process(name, number);
  device *d = device_named(strsep(&name, ":"));
  if (!d) return false;
  if (!strcmp(name, "gids")) return gids_force(d, value);
  return parse_number(value, &number) && apply_to_port(port_of(d), name, number);
}

bool faults_apply(const char *faults) {
  char *copy = strdup(faults), *rest = copy;
  bool understood = copy != NULL;
  while (understood && rest) {
    char *fault = strsep(&rest, " ");
    understood = !*fault || apply(fault);
  }
  if (!understood) fprintf(stderr, "wire: an unknown fault or device in '%s'; see docs/testing.md\n", faults);
  free(copy);
  return understood;
}

bool wire_set_faults(const char *faults) { return devices_scan() >= 0 && faults_apply(faults); }
