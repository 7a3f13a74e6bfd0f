/* The subcommands of `arx`. Each takes its own name as argv[0] and returns the exit status. */
#ifndef ARX_CLI_COMMANDS_H
#define ARX_CLI_COMMANDS_H

#include <limits.h>
#include <stdbool.h>

#include "base/error.h"

enum { ARX_EXIT_FAILURE = 1, ARX_EXIT_USAGE = 2, ARX_EXIT_CANNOT_RUN = 126, ARX_EXIT_NOT_FOUND = 127 };

int arx_command_run(int argc, char **argv);
int arx_command_env(int argc, char **argv);
int arx_command_setup(int argc, char **argv);
int arx_command_doctor(int argc, char **argv);
int arx_command_status(int argc, char **argv);
int arx_command_relay(int argc, char **argv);
int arx_command_settings(int argc, char **argv);

extern const char *arx_program_name; /* the prefix of messages: "arx", unless the program sets it */

/* Prints the program's name and the message on standard error, and returns `status`. */
int arx_say(int status, const char *format, ...) ARX_PRINTF(2);

/* The same for an error, and returns ARX_EXIT_USAGE or ARX_EXIT_FAILURE to match it. */
int arx_say_error(const arx_error *error);

/* Flushes standard output. Returns `status`, or says why the output was lost and returns a failure. */
int arx_finish_output(int status);

/* The absolute path of `relative`, taken from this program's folder. */
arx_status arx_beside_program(const char *relative, char path[PATH_MAX], arx_error *error);

/* dlopens NCCL in the interposer's order: ARX_NCCL_LIBRARY, pip's, the loader's. On NULL, see dlerror. */
void *arx_open_nccl(int flags);

/* execvp. On failure it prints why, and returns the status that a shell would. */
int arx_exec(char **argv);

#endif
