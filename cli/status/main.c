#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/options.h"
#include "cli/status/status.h"
#include "cluster/cluster.h"
#include "nccl/conf.h"

enum { MAX_SECONDS = 604800, DIGITS = 6 };

static const char help[] =
    "Usage: arx status [OPTION...]\n\n"
    "Shows the running job: its processes, lanes and communicators, and who waits for whom. Run it on any\n"
    "box, with the job's ARX_JOB and ARX_PORT if it has them. It only reads, and takes under two "
    "seconds.\n\n" ARX_REPORT_STATUS_HELP;

typedef struct options {
  bool json, prometheus, watch;
  double interval_s, wait_s, stuck_s;
} options;

static options parse(int argc, char **argv) {
  options given = {.interval_s = 1, .wait_s = 1.7, .stuck_s = 5};
  const arx_option known[] = {
      {"json", NULL, "Print the report as JSON; with --watch, one on each line", arx_read_switch,
       &given.json},
      {"prometheus", NULL, "Print it as Prometheus metrics", arx_read_switch, &given.prometheus},
      {"watch", NULL, "Print it repeatedly, until interrupted", arx_read_switch, &given.watch},
      {"interval", "S", "With --watch, report every S seconds (1)", arx_read_real, &given.interval_s, 0.1,
       MAX_SECONDS},
      {"wait", "S", "Wait up to S seconds for the answers (1.7)", arx_read_real, &given.wait_s, 0.1,
       MAX_SECONDS},
      {"stuck", "S", "Report a collective as stuck after S seconds (5)", arx_read_real, &given.stuck_s, 0.1,
       MAX_SECONDS},
      {0}};
  arx_parse_options("status", argc, argv, help, known, "it finds the job by itself");
  return given;
}

static uint64_t nanoseconds(double seconds) { return (uint64_t)(seconds * ARX_SECOND); }

static int explain_no_answer(status_clues *clues) {
  char text[ARX_ERROR_BYTES] = "";
  ARX_CLEAN(clues->unanswered), ARX_CLEAN(clues->other_job), ARX_CLEAN(clues->other_version);
  if (clues->silent_pid > 0)
    ARX_APPEND(text, " Process %d on this box is frozen, or too busy to answer.", clues->silent_pid);
  if (clues->silent_pid < 0) ARX_APPEND(text, " A process on this box is frozen, or too busy to answer.");
  if (*clues->unanswered)
    ARX_APPEND(text, " %s broadcasts, but did not answer: check its firewall.", clues->unanswered);
  if (*clues->other_version)
    ARX_APPEND(text, " %s runs another version of arx: use that version's `arx status`.",
               clues->other_version);
  if (*clues->other_job)
    ARX_APPEND(text, " %s runs a job with another ARX_JOB: set the same here.", clues->other_job);
  if (!*text && clues->refusals)
    ARX_APPEND(text, " A process on this box refused: it has another ARX_JOB, or another version of arx.");
  const int starting = *text ? 0 : status_find_starting_job();
  if (starting)
    ARX_APPEND(
        text,
        " Process %d on this box runs a job under `arx run`, but no rank has connected yet: the program is "
        "still loading, or hangs before its first NCCL call.",
        starting);
  if (!*text)
    ARX_APPEND(
        text,
        " None runs on this box, and none broadcasts on its cables. A job shows once it has begun to "
        "connect. If it runs in a container, give that the host's network, or run `arx status` in it.");
  json_t *valid = arx_json_text(text);
  arx_say(ARX_EXIT_FAILURE, "no arx process answered.%s", json_string_value(valid));
  json_decref(valid);
  return ARX_EXIT_FAILURE;
}

/* Names a box on which `arx run --boxes` has not started the job yet. NULL if there is none. Also NULL if any
 * process has communicators (ARX_NODE_BUSY) or has not replied, since a rank may then be running. */
static const char *waiting_launcher(const status_snapshot *snapshot) {
  const char *box = NULL;
  for (int i = snapshot->count - 1; i >= 0; i--) {
    const status_process *process = &snapshot->processes[i];
    if (!process->reply || process->reply->header.flags & ARX_NODE_BUSY) return NULL;
    if (process->reply->header.flags & ARX_NODE_SERVES(CLUSTER_LAUNCHERS)) box = process->node.name;
  }
  return box;
}

static int report_once(status_snapshot *snapshot, const arx_config *config, const options *given) {
  bool answered =
      status_take_snapshot(snapshot, config, !given->prometheus, arx_now() + nanoseconds(given->wait_s));
  bool redraws = given->watch && !given->json;
  if (redraws && isatty(STDOUT_FILENO)) fputs("\033[H\033[2J", stdout), fflush(stdout);
  if (!answered) return explain_no_answer(&snapshot->client.clues);
  const char *box = waiting_launcher(snapshot);
  if (box)
    return arx_say(
        ARX_EXIT_FAILURE,
        "no rank runs yet: `arx run --boxes` on %s still waits for other boxes, and its log says which "
        "have joined",
        box);
  json_t *report = status_report(snapshot, nanoseconds(given->stuck_s));
  if (!report) return arx_say(ARX_EXIT_FAILURE, "out of memory");
  if (given->json)
    json_dumpf(report, stdout, (given->watch ? JSON_COMPACT : JSON_INDENT(2)) | JSON_REAL_PRECISION(DIGITS));
  else
    (given->prometheus ? status_print_metrics : status_print_text)(report);
  if (given->json || redraws) putchar('\n');
  int status = arx_report_status(report);
  json_decref(report);
  return status;
}

/* Takes ARX_JOB and ARX_PORT from NCCL's configuration files if the environment lacks them, as a job does. */
static void take_from_file(void *context, const char *name, const char *value, const char *path) {
  (void)context, (void)path;
  if (!strcmp(name, "ARX_JOB") || !strcmp(name, "ARX_PORT")) setenv(name, value, 0);
}

int arx_command_status(int argc, char **argv) {
  static status_snapshot snapshot;
  const options given = parse(argc, argv);
  if (given.json && given.prometheus) return arx_say(ARX_EXIT_USAGE, "give --json or --prometheus, not both");
  arx_config config;
  arx_error error;
  char user_file[PATH_MAX];
  arx_read_nccl_conf(user_file, take_from_file, NULL);
  if (arx_config_read(&config, &error)) return arx_say_error(&error);
  for (;;) {
    uint64_t next = arx_now() + nanoseconds(given.interval_s);
    int status = report_once(&snapshot, &config, &given);
    if (!given.watch || fflush(stdout)) return status;
    uint64_t now = arx_now();
    if (now < next) arx_sleep(next - now);
  }
}
