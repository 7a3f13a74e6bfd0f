/* The process of `arx report` that the user started. bug_report.h describes its children. */
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/log.h"
#include "cli/bug_report/bug_report.h"
#include "cli/doctor/doctor.h"
#include "cli/job/job.h"
#include "cli/options.h"

enum { FORMAT_VERSION = 1, DIGITS = 9, LONGEST_LIMIT_S = 3600, SILENCE_S = 15, OPEN_FOLDERS = 8 };

/* The end of the time limit is kept for stopping the launcher, and for writing and printing the report. */
enum { RESERVE_S = 3 * BUG_REPORT_STOP_S };
static_assert(BUG_REPORT_MEETING_S + BUG_REPORT_DOCTOR_S + 2 * BUG_REPORT_BENCH_S + RESERVE_S <=
                  BUG_REPORT_LIMIT_S,
              "every step gets its time");

static const char help[] =
    "Usage: arx report --boxes N [OPTION...]\n\n"
    "Runs the doctor, checks that sums are exact under load, and times arx against NCCL. Within three\n"
    "minutes it gives a verdict on the whole cluster, and one file to attach to a bug report.\n"
    "Stop your jobs, and start the same line on every box within 45 seconds.\n\n" ARX_REPORT_STATUS_HELP;

static bug_report_options options = {.limit_s = BUG_REPORT_LIMIT_S};

/* Otherwise the file could take a closed stream's number, and get what is printed there. */
static void open_closed_streams(void) {
  int fd;
  while ((fd = open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO) continue;
  cluster_close(&fd);
}

/* Creates the file that `given` names, or else the first free one of arx-report.json, arx-report-2.json... */
static FILE *create_file(const char *given, arx_line *path) {
  *path = arx_format("%s", given ? given : "arx-report.json");
  FILE *file;
  for (int number = 2; !(file = fopen(path->text, "wxe")) && errno == EEXIST && !given; number++)
    *path = arx_format("arx-report-%d.json", number);
  return file;
}

/* Makes a scratch folder and sets TMPDIR to it, so that a killed command leaves no file anywhere else. */
static bool make_scratch(arx_line *folder) {
  const char *parent = getenv("TMPDIR");
  *folder = arx_format("%s/arx-report-XXXXXX", parent && *parent ? parent : "/tmp");
  return mkdtemp(folder->text) && !setenv("TMPDIR", folder->text, 1);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
  (void)status, (void)kind, (void)place;
  remove(path);
  return 0;
}

/* Says which step has begun. Called every second. */
static void show_progress(void) {
  static size_t shown;
  json_t *steps = bug_report_load_steps();
  const size_t current = json_object_size(steps);
  json_decref(steps);
  if (current <= shown || current >= BUG_REPORT_STEPS) return;
  job_say("step %zu of %d: %s", current + 1, BUG_REPORT_STEPS, bug_report_step_names[current]);
  shown = current;
}

/* Returns the launcher's outcome. */
static json_t *launch(uint64_t deadline) {
  /* The report is a job of its own, whatever job this shell was set up for. */
  static const char *const of_another_job[] = {
      "RANK",        "NODE_RANK",   "LOCAL_RANK",         "WORLD_SIZE",   "LOCAL_WORLD_SIZE",
      "MASTER_ADDR", "MASTER_PORT", "GLOO_SOCKET_IFNAME", "VLLM_HOST_IP", "SGLANG_HOST_IP"};
  for (size_t i = 0; i < sizeof of_another_job / sizeof *of_another_job; i++) unsetenv(of_another_job[i]);
  const int wait_s = bug_report_stretch(&options, BUG_REPORT_MEETING_S);
  job_say("step 1 of %d: meeting; waiting up to %d s for all %d boxes", BUG_REPORT_STEPS, wait_s,
          options.boxes);
  return bug_report_run(arx_format("arx run --boxes %d --wait %d --silence %d --grace %d -- "
                                   "arx report --member --boxes %d --time-limit %d --min-gbps %g",
                                   options.boxes, wait_s, bug_report_stretch(&options, SILENCE_S),
                                   BUG_REPORT_STOP_S / 2, options.boxes, options.limit_s, options.min_gbps),
                        NULL, deadline, show_progress);
}

static json_t *make_report(uint64_t began) {
  const uint64_t deadline = began + (options.limit_s - RESERVE_S) * ARX_SECOND;
  const time_t now = time(NULL);
  char date[32];
  strftime(date, sizeof date, "%FT%TZ", gmtime(&now));
  json_t *launcher = launch(deadline), *steps = bug_report_load_steps();
  if (!json_object_size(steps) && !bug_report_signal && arx_now() < deadline) {
    job_say("the boxes did not meet; asking the doctor why");
    /* `arx run` refuses a bad setting, which the doctor can still report on. */
    const bool was_refused = arx_field_number(launcher, "status") == ARX_EXIT_USAGE;
    bug_report_doctor_alone(&options, was_refused ? "" : "arx run --", deadline, steps);
  }
  bug_report_hide_secrets(launcher);
  bug_report_hide_secrets(steps); /* another box's message may quote a value of this one's */
  arx_findings findings = bug_report_judge(&options, steps, launcher);
  json_decref(launcher);
  return arx_report_new(FORMAT_VERSION, &findings,
                        json_pack("{so ss sI si so}", "box", arx_json_text(arx_box_name()), "date", date,
                                  "seconds", (json_int_t)((arx_now() - began) / ARX_SECOND), "boxes_expected",
                                  options.boxes, "steps", steps));
}

static void end_now(int number) { (void)number, _exit(ARX_EXIT_FAILURE); }

/* The last resort, for when this process itself is blocked, as by a pipe that nobody reads. */
static void end_after(int seconds) {
  sigset_t alarms;
  sigemptyset(&alarms);
  sigaddset(&alarms, SIGALRM);
  signal(SIGALRM, end_now);
  sigprocmask(SIG_UNBLOCK, &alarms, NULL);
  alarm((unsigned)seconds);
}

static int deliver(json_t *report, FILE *file, const char *path, bool as_json) {
  bool is_written = !arx_json_write(json_incref(report), DIGITS, file);
  is_written &= !fclose(file);
  const int cause = errno, status = arx_report_status(report);
  if (!is_written) unlink(path);
  if (as_json)
    arx_json_write(json_incref(report), DIGITS, stdout);
  else if (report)
    bug_report_print(report);
  json_decref(report);
  fflush(stdout);
  if (is_written) return arx_say(status, "wrote %s; attach this one file to a bug report", path);
  return arx_say(ARX_EXIT_FAILURE, "cannot write %s (%s); --out names another file", path, strerror(cause));
}

int arx_command_report(int argc, char **argv) {
  const uint64_t began = arx_now();
  const char *out = NULL;
  bool as_json = false, is_member = false;
  const arx_option known[] = {
      {"boxes", "N", "How many boxes the cluster has", arx_read_whole, &options.boxes, 2, JOB_MAX_BOXES},
      {"out", "FILE", "The file to create (arx-report.json, with a number if that exists)", arx_read_text,
       &out},
      {"json", NULL, "Print the file's JSON, and no summary", arx_read_switch, &as_json},
      {"min-gbps", "G", "The rate that the doctor expects of a lane in one direction", arx_read_real,
       &options.min_gbps, 0, DOCTOR_MAX_GBPS},
      {"time-limit", "S", "End within S seconds (180). Every step, and the wait, gets longer alike",
       arx_read_whole, &options.limit_s, BUG_REPORT_LIMIT_S, LONGEST_LIMIT_S},
      {"member", NULL, NULL, arx_read_switch, &is_member},
      {0}};
  arx_parse_options("report", argc, argv, help, known, "--out names the file");
  if (!options.boxes)
    return arx_say(ARX_EXIT_USAGE,
                   "say how many boxes there are, as in `arx report --boxes 2` on each of two");
  if (is_member) return bug_report_run_steps(&options);

  arx_line path, scratch;
  open_closed_streams();
  job_block_signals();
  end_after(options.limit_s - 1);
  FILE *file = create_file(out, &path); /* now, so that a mistake does not waste the run */
  if (!file)
    return arx_say(out ? ARX_EXIT_USAGE : ARX_EXIT_FAILURE, "cannot create %s (%m); --out names another file",
                   path.text);
  if (!make_scratch(&scratch)) {
    arx_say(0, "cannot create a scratch folder (%m); set TMPDIR to a writable folder");
    fclose(file);
    unlink(path.text);
    return ARX_EXIT_FAILURE;
  }
  json_t *report = make_report(began);
  nftw(scratch.text, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
  return deliver(report, file, path.text, as_json);
}
