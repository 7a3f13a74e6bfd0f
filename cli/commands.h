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
int arx_command_report(int argc, char **argv);
int arx_command_status(int argc, char **argv);
int arx_command_relay(int argc, char **argv);
int arx_command_settings(int argc, char **argv);

extern const char *arx_program_name; /* the prefix of messages: "arx", unless the program sets it */

/* Prints the program's name and the message on standard error, and returns `status`. */
int arx_say(int status, const char *format, ...) ARX_PRINTF(2);

/* Prints an error in the same way. Returns ARX_EXIT_USAGE or ARX_EXIT_FAILURE, depending on error->status. */
int arx_say_error(const arx_error *error);

/* Flushes standard output. Returns `status`, or says why the output was lost and returns a failure. */
int arx_finish_output(int status);

/* Sets `path` to the absolute path of `relative`, taken from this program's folder. Fails if no such file
 * exists. */
arx_status arx_beside_program(const char *relative, char path[PATH_MAX], arx_error *error);

/* dlopens the NCCL that the interposer would pick: ARX_NCCL_LIBRARY, else the one that pip installed beside
 * arx, else libnccl.so.2 by name. On NULL, see dlerror. */
void *arx_open_nccl(int flags);

/* Calls execvp. On failure, prints why and returns the status that a shell would give. */
int arx_exec(char **argv);

#endif
