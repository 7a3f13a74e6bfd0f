/* The ports' sysctls under net/ipv4/conf: those of a plan, of a file, and of the kernel. */
#ifndef ARX_CLI_SETUP_SYSCTLS_H
#define ARX_CLI_SETUP_SYSCTLS_H

#include <stdio.h>

#include "cli/setup/plan.h"

typedef struct setup_sysctl {
  char port[IF_NAMESIZE], name[16], value[16];
} setup_sysctl;

typedef struct setup_sysctls {
  int count;
  setup_sysctl all[8 * SETUP_MAX_PORTS]; /* room for two plans */
} setup_sysctls;

setup_sysctls setup_planned_sysctls(const setup_plan *plan);

/* Adds those of a file that the list lacks. It passes over a missing file, and sysctls that no plan sets. */
void setup_load_sysctls(setup_sysctls *list, const char *path);

/* The entry with the same port and name, or NULL. */
const setup_sysctl *setup_find_sysctl(const setup_sysctls *list, const setup_sysctl *like);

/* Replaces the value with the one that the kernel has for `port`, which may be "default". */
void setup_read_sysctl(setup_sysctl *sysctl, const char *port);

/* Passes over ports that no longer exist. */
arx_status setup_write_sysctls(const setup_sysctls *list, arx_error *error);

/* As sysctl.d has them. */
void setup_print_sysctls(const setup_sysctls *list, const char *indent, FILE *to);

#endif
