/* `arx setup`. */
#ifndef ARX_CLI_SETUP_SETUP_H
#define ARX_CLI_SETUP_SETUP_H

int arx_command_setup(int argc, char **argv);

#endif
