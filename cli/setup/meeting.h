/* The meeting: the boxes find each other over their cables, exchange their records (plan.h), and then pass
 * barriers together: points that no box passes until all have reached them. A failure on any box ends the
 * meeting on all. Each function prints why it failed. */
#ifndef ARX_CLI_SETUP_MEETING_H
#define ARX_CLI_SETUP_MEETING_H

#include <signal.h>

#include "cli/setup/box.h"

typedef struct setup_meeting setup_meeting;
typedef arx_status setup_check(setup_box *box, const setup_plan *plan, arx_error *error);

/* Waits for all boxes, and fills `records` with their records, sorted by id. Returns the process's one
 * meeting, or NULL on failure. A signal handler can end the meeting by setting `*stop`. */
setup_meeting *setup_meet(setup_box *box, double wait_s, const volatile sig_atomic_t *stop,
                          setup_record records[SETUP_MAX_BOXES]);

/* Repeats `check` until it passes, and then waits for the other boxes. `check` may be NULL. The meeting fails
 * if `check` still fails after setup_meet's `wait_s`. Returns false on failure. A meeting has up to three
 * barriers. */
bool setup_barrier(setup_meeting *meeting, setup_check *check, const setup_plan *plan);

/* Tells the other boxes that this one has failed. Returns false. */
bool setup_abort(setup_meeting *meeting, const arx_error *error);

/* Ends a meeting, failed or not, once the other boxes no longer need this one to pass messages on. */
void setup_leave(setup_meeting *meeting);

/* ---- channels.c: the broadcasts that carry a meeting ---- */

enum { SETUP_UDP_HEADERS = 48 /* IPv6's and UDP's, in bytes */ };

/* Opens the broadcast sockets of every port. They stay open until the process ends. */
arx_status setup_open_channels(const setup_box *box, arx_error *error);

/* Sends a message to all boxes on the port's cable or switch, unreliably. If `mtu` is not 0, the message is
 * padded to fill that MTU. */
void setup_broadcast(const setup_box *box, unsigned port, const void *bytes, size_t length, size_t mtu);

/* Reads the port's next message without blocking. Returns its untruncated length, or -1 if there is none. */
long setup_receive(unsigned port, void *bytes, size_t capacity);

/* Waits until a message arrives on any port, a signal comes, or the time is up. */
void setup_await_message(const setup_box *box, int milliseconds);

#endif
