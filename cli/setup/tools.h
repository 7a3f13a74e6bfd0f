/* The programs that `arx setup` runs: netplan, its renderers' clients, and ip. */
#ifndef ARX_CLI_SETUP_TOOLS_H
#define ARX_CLI_SETUP_TOOLS_H

#include "cli/setup/sysctls.h"

/* Runs a command, up to a NULL, out of the terminal's reach. If it fails, its complaints are printed.
 * `output`, unless NULL, gets its standard output as a string to free. */
arx_status setup_run(const char *const *command, char **output, arx_error *error);
#define SETUP_RUN(error, ...) setup_run((const char *[]){__VA_ARGS__, NULL}, NULL, error)

/* Has the renderers take up the netplan files for the ports that `ports` names. It waits for NetworkManager
 * on the ports of the first `planned` entries only, since others may be waiting for DHCP. */
arx_status setup_reload(const setup_sysctls *ports, int planned, arx_error *error);

#endif
