/* `arx status`. */
#ifndef ARX_CLI_STATUS_STATUS_H
#define ARX_CLI_STATUS_STATUS_H

int arx_command_status(int argc, char **argv);

#endif
