/* `arx report`: checks the cluster with arx's other commands, and writes one file for a bug report.
 *
 *   arx report                    main.c: keeps the time limit, and writes the file
 *     arx run --boxes N           meets the other boxes, and stops all if one is stopped
 *       arx report --member       steps.c: runs each step, and exchanges its outcome with the other members
 *         arx doctor, arx bench
 *
 * The first process touches neither the GPU nor the network, so it outlasts whatever hangs. The member saves
 * the steps in a file as it goes, and the report is made from what that file holds in the end.
 *
 * An "outcome" is how one step's command ended on one box. docs/report.md describes its fields. */
#ifndef ARX_CLI_BUG_REPORT_BUG_REPORT_H
#define ARX_CLI_BUG_REPORT_BUG_REPORT_H

#include "cli/report/report.h"
#include "cluster/cluster.h"

/* The default --time-limit, and its parts, in seconds. A longer limit stretches the parts alike. */
enum {
  BUG_REPORT_LIMIT_S = 180,
  BUG_REPORT_MEETING_S = 45,
  BUG_REPORT_DOCTOR_S = 15,
  BUG_REPORT_BENCH_S = 50, /* for each of the two runs of `arx bench` */
  BUG_REPORT_STOP_S = 5,   /* from SIGTERM to SIGKILL */
};

typedef struct bug_report_options {
  int boxes, limit_s;
  double min_gbps;
} bug_report_options;

static inline int bug_report_stretch(const bug_report_options *options, int seconds) {
  return seconds * options->limit_s / BUG_REPORT_LIMIT_S;
}

/* ---- command.c ---- */

/* The signal that has asked this process to end, or 0. */
extern int bug_report_signal;

/* Sleeps for a second, or until a child ends or a signal comes. False if it has just set bug_report_signal.
 */
bool bug_report_nap(void);

/* Runs a command until it ends, `deadline` passes or a signal comes, and returns its outcome. `line` is split
 * at spaces, and the word "arx" stands for this program. `last_word`, unless NULL, is added whole. `tick`,
 * unless NULL, is called every second. Call job_block_signals first. */
json_t *bug_report_run(arx_line line, const char *last_word, uint64_t deadline, void (*tick)(void));

/* ---- exchange.c: the members' connections. Both wait without limit, since main.c keeps the time. ---- */

/* Connects the members, from the variables that `arx run --boxes` sets. */
arx_status bug_report_connect(int boxes, cluster_star *star, arx_error *error);

/* Returns an array of every member's value, in rank order; or NULL if a member is lost. */
json_t *bug_report_gather(const cluster_star *star, const json_t *mine);

/* ---- steps.c ---- */

typedef enum bug_report_step {
  BUG_REPORT_MEETING,
  BUG_REPORT_DOCTOR,
  BUG_REPORT_EXACTNESS,
  BUG_REPORT_SPEED,
  BUG_REPORT_STEPS
} bug_report_step;
extern const char *const bug_report_step_names[BUG_REPORT_STEPS];

/* The member's main function. TMPDIR is the scratch folder that main.c has made. */
int bug_report_run_steps(const bug_report_options *options);

/* The steps that the member has saved so far, by name. */
json_t *bug_report_load_steps(void);

/* Adds the doctor's step to `steps`, for when the boxes have not met. `launcher` goes before `arx doctor`. */
void bug_report_doctor_alone(const bug_report_options *options, const char *launcher, uint64_t deadline,
                             json_t *steps);

/* ---- secrets.c ---- */

/* Takes out of `value`, at any depth, what this box's environment holds that must not be published. */
void bug_report_hide_secrets(json_t *value);

/* ---- findings.c ---- */

/* Gives every step its `state` and `why`, and returns the findings. `launcher` is the outcome of
 * `arx run --boxes`, which explains any step that not all boxes have finished. */
arx_findings bug_report_judge(const bug_report_options *options, json_t *steps, const json_t *launcher);

/* ---- text.c ---- */

void bug_report_print(const json_t *report);

#endif
