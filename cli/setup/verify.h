/* Checks that a plan has taken effect. Both checks return at once, and are repeated until they pass. */
#ifndef ARX_CLI_SETUP_VERIFY_H
#define ARX_CLI_SETUP_VERIFY_H

#include "cli/setup/box.h"
#include "cli/setup/plan.h"

typedef struct setup_verifier {
  const setup_box *box;
  const setup_plan *plan;
  int icmp; /* a socket, or 0 until it is needed */
  struct setup_target {
    bool answered, connected;
    int tcp; /* likewise */
  } targets[SETUP_MAX_LANES][SETUP_MAX_BOXES];
} setup_verifier;

/* The kernel has this box's addresses, MTUs and routes. */
arx_status setup_verify_ports(void *verifier, arx_error *error);

/* Every address that this box should reach has answered a full-size ping, and TCP crosses every route. */
arx_status setup_verify_peers(void *verifier, arx_error *error);

#endif
