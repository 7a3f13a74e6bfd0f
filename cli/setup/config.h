/* This box's part of a plan as a netplan file and a sysctl file, and how they are put in force. */
#ifndef ARX_CLI_SETUP_CONFIG_H
#define ARX_CLI_SETUP_CONFIG_H

#include "cli/setup/files.h"
#include "cli/setup/plan.h"

#define SETUP_NETPLAN "etc/netplan/60-arx.yaml"
#define SETUP_SYSCTLS "etc/sysctl.d/60-arx.conf"
#define SETUP_SYSCTL_KEY "net/ipv4/conf/%s/%s" /* with slashes, a dot in the interface's name stays a dot */

typedef struct setup_sysctl {
  char port[IF_NAMESIZE], name[16], value[16], key[64];
} setup_sysctl;

/* Each appends one file's text to `to`. The netplan's comments list all boxes' lanes, and the sysctls. */
void setup_print_netplan(const setup_plan *plan, setup_file *to);
void setup_print_sysctls(const setup_plan *plan, const char *indent, setup_file *to);

/* Parses the next per-port sysctl in a sysctl file's text, and advances `text`. False at the end. If a key
 * appears twice, only its last line is returned. */
bool setup_next_sysctl(const char **text, setup_sysctl *sysctl);

/* Sets every per-port sysctl in a sysctl file's text, but skips ports that no longer exist. */
arx_status setup_write_sysctls(const char *text, arx_error *error);

/* Makes netplan's renderers (NetworkManager or networkd) reload each port that the `sysctls` text names.
 * `awaited` is another such text, and NetworkManager is waited for only on the ports in it. The other ports
 * are outside the plan, and may be waiting for a DHCP server that does not exist. */
arx_status setup_reload(const char *sysctls, const char *awaited, arx_error *error);

#endif
