/* The steps, and the member that runs them. */
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text/csv.h"
#include "cli/bug_report/bug_report.h"
#include "cli/job/job.h"

enum { DOCTOR_WAIT_S = 5, STALL_S = 20 /* after which `arx bench` gives a back end up, and goes on */ };

const char *const bug_report_step_names[] = {"meeting", "doctor", "exactness", "speed"};

/* The speed step names no back ends, since only then does `arx bench` leave out one that cannot start. */
static const char *const bench_options[BUG_REPORT_STEPS] = {
    [BUG_REPORT_EXACTNESS] =
        "--backends arx,interposer --op all-reduce,reduce-scatter,all-gather --sizes 8K,56K,1M,16M "
        "--launch eager,graph --iters 50 --check 10 --no-wire",
    [BUG_REPORT_SPEED] = "--data normal --sizes 8K,64K,1M,16M"};

#define IN_SCRATCH(format, ...) arx_format("%s/" format, getenv("TMPDIR"), ##__VA_ARGS__)

json_t *bug_report_load_steps(void) {
  json_t *steps = json_load_file(IN_SCRATCH("steps").text, 0, NULL);
  return steps ? steps : json_object();
}

/* Replaces the file in one go, since this process may be killed at any time. */
static void save(const json_t *steps) {
  const arx_line fresh = IN_SCRATCH("steps.new");
  if (json_dump_file(steps, fresh.text, JSON_COMPACT) || rename(fresh.text, IN_SCRATCH("steps").text))
    exit(arx_say(ARX_EXIT_FAILURE, "cannot write a scratch file (%m); set TMPDIR to a folder with room"));
}

/* ---- The steps. Each returns a step with its `command`, and this box's outcome in `boxes`. ---- */

static json_t *step_of(const char *command, json_t *outcome) {
  bug_report_hide_secrets(outcome);
  return json_pack("{ss? s[o]}", "command", command, "boxes", outcome);
}

static json_t *introduce(void) {
  struct utsname system = {0};
  char path[PATH_MAX];
  uname(&system);
  const arx_line text = arx_format("%s %s %s", system.sysname, system.release, system.machine);
  return step_of(NULL, json_pack("{so si sn s{so sb}}", "box", arx_json_text(arx_box_name()), "status", 0,
                                 "error", "result", "system", arx_json_text(text.text), "has_benchmark",
                                 !arx_beside_program("arx-bench", path, &(arx_error){0})));
}

static json_t *run_doctor(const bug_report_options *options, const char *launcher, uint64_t deadline) {
  const uint64_t own = arx_now() + bug_report_stretch(options, BUG_REPORT_DOCTOR_S) * ARX_SECOND;
  const arx_line command = arx_format("arx doctor --boxes %d", options->boxes);
  const arx_line line = arx_format("%s %s --json --min-gbps %g --wait %d", launcher, command.text,
                                   options->min_gbps, bug_report_stretch(options, DOCTOR_WAIT_S));
  return step_of(command.text, bug_report_run(line, NULL, own < deadline ? own : deadline, NULL));
}

void bug_report_doctor_alone(const bug_report_options *options, const char *launcher, uint64_t deadline,
                             json_t *steps) {
  arx_json_set(steps, bug_report_step_names[BUG_REPORT_DOCTOR], run_doctor(options, launcher, deadline));
}

static arx_status add_row(void *rows, const arx_csv_row *row, arx_error *error) {
  json_t *fields = json_object();
  (void)error;
  for (int i = 0; row->names[i]; i++) {
    json_t *number = json_loads(row->cells[i], JSON_DECODE_ANY, NULL);
    arx_json_set(fields, row->names[i], number ? number : arx_json_text_or_null(row->cells[i]));
  }
  json_array_append_new(rows, fields);
  return ARX_OK;
}

/* The benchmark's manifest, with its results in `rows`. NULL without both files, which only rank 0 writes. */
static json_t *read_bench_files(const char *folder) {
  static const char *const columns[] = {"backend",   "op",     "launch",     "placement", "bytes",
                                        "median_us", "p95_us", "busbw_gb_s", "wrong",     NULL};
  json_t *manifest = json_load_file(arx_format("%s/manifest.json", folder).text, 0, NULL);
  json_t *rows = json_array();
  arx_json_set(manifest, "rows", json_incref(rows));
  if (arx_csv_read(arx_format("%s/results.csv", folder).text, &(arx_csv_kind){columns, add_row}, NULL, rows,
                   &(arx_error){0}))
    json_decref(manifest), manifest = NULL;
  json_decref(rows);
  json_object_del(manifest, "arguments"); /* the step's `command` has them, without the scratch folder */
  return manifest;
}

static json_t *run_bench(const bug_report_options *options, bug_report_step step) {
  const arx_line folder = IN_SCRATCH("%s", bug_report_step_names[step]);
  const arx_line command = arx_format("arx bench %s --batch-ms 20", bench_options[step]);
  json_t *outcome = bug_report_run(
      arx_format("%s --quiet --timeout %d --out", command.text, bug_report_stretch(options, STALL_S)),
      folder.text, arx_now() + bug_report_stretch(options, BUG_REPORT_BENCH_S) * ARX_SECOND, NULL);
  arx_json_set(outcome, "result", read_bench_files(folder.text));
  return step_of(command.text, outcome);
}

/* A skipped step if some box cannot run the benchmark, and otherwise NULL. All boxes get the same answer. */
static json_t *skip_bench(const json_t *steps) {
  json_t *no_program = json_array(), *no_gpu = json_array(), *step = NULL;
  ARX_EACH(box, steps, "meeting.boxes") {
    if (!arx_field_number(box, "result.has_benchmark")) json_array_append(no_program, arx_field(box, "box"));
  }
  ARX_EACH(box, steps, "doctor.boxes") {
    if (arx_field(box, "result") && !arx_field(box, "result.gpu"))
      json_array_append(no_gpu, arx_field(box, "box"));
  }
  const arx_line why = json_array_size(no_program) ? arx_fill(no_program, "arx was built without CUDA on {}")
                                                   : arx_fill(no_gpu, "no GPU answers on {}");
  if (json_array_size(no_program) || json_array_size(no_gpu))
    step =
        json_pack("{sn s[] ss so}", "command", "boxes", "state", "skipped", "why", arx_json_text(why.text));
  json_decref(no_program);
  json_decref(no_gpu);
  return step;
}

/* ---- The member ---- */

/* Adds the step, and saves it: first with this box's outcome, and then with all. False if the run is over. */
static bool share(const cluster_star *star, json_t *steps, bug_report_step id, json_t *step) {
  arx_json_set(steps, bug_report_step_names[id], step);
  save(steps);
  if (bug_report_signal) return false;
  if (!arx_field(step, "boxes.0")) return true;
  json_t *all = bug_report_gather(star, arx_field(step, "boxes.0"));
  if (!all) return false;
  arx_json_set(step, "boxes", all);
  save(steps);
  return true;
}

int bug_report_run_steps(const bug_report_options *options) {
  cluster_star star;
  arx_error error;
  if (bug_report_connect(options->boxes, &star, &error)) return arx_say_error(&error);
  job_block_signals();
  json_t *steps = json_object();
  bool goes_on = share(&star, steps, BUG_REPORT_MEETING, introduce()) &&
                 share(&star, steps, BUG_REPORT_DOCTOR, run_doctor(options, "", UINT64_MAX));
  for (bug_report_step id = BUG_REPORT_EXACTNESS; goes_on && id < BUG_REPORT_STEPS; id++) {
    json_t *skipped = skip_bench(steps);
    goes_on = share(&star, steps, id, skipped ? skipped : run_bench(options, id));
  }
  json_decref(steps);
  /* The head's exit ends the job, so wait until every member has saved the last step. */
  json_t *nothing = json_array(), *all = goes_on ? bug_report_gather(&star, nothing) : NULL;
  json_decref(nothing);
  json_decref(all);
  if (all) return 0;
  /* If a member is lost, its launcher knows why. Failing here first would make this box look like the cause.
   */
  while (!bug_report_signal) bug_report_nap();
  return ARX_EXIT_FAILURE;
}
