/* A command's options as one table, which gives getopt_long its lists and --help its text. */
#ifndef ARX_CLI_OPTIONS_H
#define ARX_CLI_OPTIONS_H

#include "base/error.h"

typedef struct arx_option {
  const char *name;  /* "iters", or "n,iters" with a letter; "" for a heading; NULL ends the table */
  const char *value; /* what --help calls it; NULL for a switch */
  const char *help;  /* NULL hides the option */
  void (*read)(const struct arx_option *option, const char *text);
  void *into;
  double min, max;
  const char *const *names;
} arx_option;

/* Readers. `into` is a bool, a const char *, an int, an int for a position in `names`, and a double. */
void arx_read_switch(const arx_option *option, const char *text);
void arx_read_text(const arx_option *option, const char *text);
void arx_read_whole(const arx_option *option, const char *text);
void arx_read_name(const arx_option *option, const char *text);
void arx_read_real(const arx_option *option, const char *text);

/* Exits with: --NAME is "`text`"; give `format`. */
_Noreturn void arx_refuse_value(const arx_option *option, const char *text, const char *format, ...)
    ARX_PRINTF(3);

/* Exits after --help, which begins with `usage`, and on a mistake. Returns the position of the first
 * operand. If `instead` is not NULL, an operand is a mistake, and `instead` is the advice. */
int arx_parse_options(const char *command, int argc, char **argv, const char *usage,
                      const arx_option *options, const char *instead);

#endif
