/* This box's part of a plan, as a netplan file. */
#ifndef ARX_CLI_SETUP_PRINT_H
#define ARX_CLI_SETUP_PRINT_H

#include <stdio.h>

#include "cli/setup/plan.h"

#define SETUP_NETPLAN "etc/netplan/60-arx.yaml"
#define SETUP_SYSCTLS "etc/sysctl.d/60-arx.conf"

/* Its comments have the whole cluster's lanes, and the sysctls. */
void setup_print_netplan(const setup_plan *plan, FILE *to);

#endif
