/* A command's options as one table, from which both getopt_long's lists and the --help text are made. */
#ifndef ARX_CLI_OPTIONS_H
#define ARX_CLI_OPTIONS_H

#include "base/error.h"

typedef struct arx_option {
  const char *name;  /* "iters", or "n,iters" with a letter; "" for a heading; NULL ends the table */
  const char *value; /* the value's name in --help, such as "FILE"; NULL for a switch */
  const char *help;  /* NULL hides the option from --help */
  void (*read)(const struct arx_option *option, const char *text);
  void *into; /* where `read` stores the value */
  double min, max;
  const char *const *names; /* the allowed words, ending with NULL */
} arx_option;

/* Functions for `read`. In order, they store at `into`: a bool, a const char *, an int from `min` to `max`,
 * an int that is a position in `names`, and a double from `min` to `max`. */
void arx_read_switch(const arx_option *option, const char *text);
void arx_read_text(const arx_option *option, const char *text);
void arx_read_whole(const arx_option *option, const char *text);
void arx_read_name(const arx_option *option, const char *text);
void arx_read_real(const arx_option *option, const char *text);

/* Exits with the message: --NAME is "TEXT"; give WANTED. `format` and its arguments make WANTED. */
_Noreturn void arx_refuse_value(const arx_option *option, const char *text, const char *format, ...)
    ARX_PRINTF(3);

/* Parses the options, and returns the position of the first operand. Exits on a mistake, and after --help,
 * whose text begins with `usage`. If `instead` is not NULL, operands are refused, and the message ends with
 * `instead` as advice. */
int arx_parse_options(const char *command, int argc, char **argv, const char *usage,
                      const arx_option *options, const char *instead);

#endif
