/* `arx relay`: a process that joins the fabric only to forward other boxes' traffic. */
#include <signal.h>

#include "base/clock.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "topology/ports.h"
#include "transport/fabric.h"

static const char help[] =
    "Usage: arx relay\n\n"
    "Passes on the traffic of the boxes on either side, until SIGINT or SIGTERM. Run it on a box that lies\n"
    "between two ranks and has none itself, with the job's ARX_JOB. After the signal it stays while others\n"
    "still need it; a second signal ends it at once. It also serves the launcher and the doctor.\n";

int arx_command_relay(int argc, char **argv) {
  arx_parse_options("relay", argc, argv, help, &(arx_option){0}, "it has no arguments");
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGINT);
  sigaddset(&stop, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stop, NULL); /* before the fabric's thread inherits the mask */

  char why[ARX_ERROR_BYTES];
  const struct timespec pause = arx_timespec(250 * ARX_MS);
  /* Wait while this box has RoCE ports but none is usable, since the fabric would fall back to the LAN. */
  for (bool reported = false; arx_ports_await_roce(why); reported = true) {
    if (!reported) arx_log(ARX_LOG_NOTICE, "waiting: %s", why);
    if (sigtimedwait(&stop, NULL, &pause) > 0) return 0;
  }
  arx_error error;
  if (arx_fabric_start(&error)) return arx_say_error(&error);
  arx_log(ARX_LOG_NOTICE, "relaying until SIGINT or SIGTERM");
  int received;
  sigwait(&stop, &received);
  arx_log(ARX_LOG_NOTICE, "stopping after %llu bytes relayed",
          (unsigned long long)arx_fabric_counters().relayed_bytes);

  signal(SIGINT, SIG_DFL); /* a shell starts its background jobs with SIGINT ignored */
  pthread_sigmask(SIG_UNBLOCK, &stop, NULL);
  return 0; /* at exit, the fabric goes on relaying while others need it */
}
