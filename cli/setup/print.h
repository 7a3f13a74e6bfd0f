/* This box's part of a plan, as the files that put it in force. */
#ifndef ARX_CLI_SETUP_PRINT_H
#define ARX_CLI_SETUP_PRINT_H

#include <stdio.h>

#include "cli/setup/plan.h"

#define SETUP_NETPLAN "etc/netplan/60-arx.yaml"
#define SETUP_SYSCTLS "etc/sysctl.d/60-arx.conf"

/* Its comments have the whole cluster's lanes, and the sysctls. */
void setup_print_netplan(const setup_plan *plan, FILE *to);
void setup_print_sysctls(const setup_plan *plan, FILE *to);

/* The same sysctls, with the values that they have now. */
void setup_print_present_sysctls(const setup_plan *plan, FILE *to);

#endif
