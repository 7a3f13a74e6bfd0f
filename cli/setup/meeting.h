/* The boxes find each other over their cables, exchange their records, and then pass barriers together.
 * A failure on any box ends the meeting on all. Each function prints why it failed. */
#ifndef ARX_CLI_SETUP_MEETING_H
#define ARX_CLI_SETUP_MEETING_H

#include <signal.h>

#include "cli/setup/box.h"

typedef struct setup_meeting setup_meeting;
typedef arx_status setup_check(setup_box *box, const setup_plan *plan, arx_error *error);

/* Fills `records` with those of all boxes, in the order of their ids. Returns the process's one meeting, or
 * NULL if it failed. Setting `stop` makes it fail. */
setup_meeting *setup_meet(setup_box *box, double wait_s, const volatile sig_atomic_t *stop,
                          setup_record records[SETUP_MAX_BOXES]);

/* Repeats `check`, unless it is NULL, until it passes or `wait_s` is over. Then waits for the other boxes.
 * A meeting has up to three barriers. */
bool setup_barrier(setup_meeting *meeting, setup_check *check, const setup_plan *plan);

/* Tells the other boxes that this one has failed. Returns false. */
bool setup_abort(setup_meeting *meeting, const arx_error *error);

/* Ends a meeting, failed or not, once the other boxes no longer need this one to pass messages on. */
void setup_leave(setup_meeting *meeting);

/* ---- channels.c: the broadcasts that carry a meeting ---- */

enum { SETUP_UDP_HEADERS = 48 /* IPv6's and UDP's, in bytes */ };

/* The sockets stay open until the process ends. */
arx_status setup_open_channels(const setup_box *box, arx_error *error);

/* Pads the message to fill `mtu`, unless that is 0. It may be lost. */
void setup_broadcast(const setup_box *box, unsigned port, const void *bytes, size_t length, size_t mtu);

/* The full length of the next message that has come to the port, or -1 if there is none. */
long setup_receive(unsigned port, void *bytes, size_t capacity);

/* Returns once a message or a signal has come, or after the time. */
void setup_await_message(const setup_box *box, int milliseconds);

#endif
