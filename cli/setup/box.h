/* This box: the ports that a plan may cover, and the subnets that it must avoid. */
#ifndef ARX_CLI_SETUP_BOX_H
#define ARX_CLI_SETUP_BOX_H

#include "base/error.h"
#include "cli/setup/kernel.h"
#include "cli/setup/record.h"

typedef struct setup_box {
  setup_record record;
  setup_link found[SETUP_MAX_PORTS]; /* each port as it was at the start */
} setup_box;

/* Completes a record that has its options. It changes nothing, and says which ports it leaves out. */
arx_status setup_examine(setup_box *box, arx_error *error);

/* Sets the ports that were found down up, or down again. `except` has a bit for each to leave alone. */
arx_status setup_set_ports(const setup_box *box, bool up, unsigned except, arx_error *error);

/* Terminates it, and leaves only printable ASCII: to YAML, some other characters end a comment. */
void setup_clean(char *text, size_t capacity);

#endif
