/* arx bench: see docs/bench.md.
 *
 * Every rank has a supervisor, which forks a worker for each run (worker.h). The options (plan.h) and the
 * results (results.h) are global, since the program has one of each. Rank 0 writes the outputs (outputs.h).
 */
#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/settings.h"
#include "bench/outputs.h"
#include "bench/worker.h"

#define IN_OUT_FOLDER(name) arx_format("%s/%s", given.out, name)

static void make_out_folder(void) {
  arx_line path = IN_OUT_FOLDER("");
  for (char *slash = path.text; (slash = strchr(slash + 1, '/')); *slash = '/') {
    *slash = '\0';
    if (mkdir(path.text, 0777) && errno != EEXIST)
      die_of_usage("cannot create the folder %s: %s", path.text, strerror(errno));
  }
}

/* Exits unless `path` can be written. An existing file is not changed. */
static void check_writable(const char *path) {
  const bool existed = !access(path, F_OK);
  FILE *file = fopen(path, "ae");
  if (!file) die_of_usage("cannot write %s: %s", path, strerror(errno));
  fclose(file);
  if (!existed) unlink(path);
}

/* Checks the output paths now, so that a mistake does not waste a long run. */
static void prepare_outputs(void) {
  if (given.out) make_out_folder();
  if (given.out) check_writable(IN_OUT_FOLDER("report.html").text);
  if (given.csv) check_writable(given.csv);
  if (given.tune) check_writable(given.tune);
}

static bool write_table(void) {
  const tuning made = tune_write(0, given.tune);
  char path[PATH_MAX];
  if (!made.rules)
    return arx_say(false,
                   "no table was written: --tune needs a collective measured on the back end plugin or nccl");
  if (given.quiet) return true;
  printf(
      "#\n# Copy %s (%d rules) to every box, and set\n#   NCCL_TUNER_PLUGIN=arx "
      "ARX_TUNER_TABLE=%s@%08" PRIx32,
      given.tune, made.rules, realpath(given.tune, path) ? path : given.tune, made.fingerprint);
  if (made.channels) printf(" NCCL_MIN_NCHANNELS=%d NCCL_MAX_NCHANNELS=%d", made.channels, made.channels);
  putchar('\n');
  return true;
}

static bool write_outputs(void) {
  json_t *manifest = NULL;
  if (given.csv) results_write(given.csv);
  if (given.out && !given.from) {
    results_write(IN_OUT_FOLDER("results.csv").text);
    manifest = manifest_write(IN_OUT_FOLDER("manifest.json").text);
  }
  if (given.out) report_write(manifest, IN_OUT_FOLDER("report.html").text);
  json_decref(manifest);
  if (!given.quiet) print_summary();
  if (given.out) print_note("The report is %s/report.html", given.out);
  return !given.tune || write_table();
}

static int report_on_earlier_run(void) {
  int wrong = 0;
  results_create();
  results_read(given.from);
  prepare_outputs();
  const bool written = write_outputs();
  EACH_RESULT(row) wrong += row->wrong > 0;
  if (wrong) arx_say(0, "%d rows of %s have wrong values, and their times are left out", wrong, given.from);
  return arx_finish_output(written && !wrong ? EXIT_SUCCESS : EXIT_FAILURE);
}

/* An allocator that dies on failure. Jansson would report a syntax error instead, or leave a field out. */
static void *allocate_json(size_t bytes) { return allocate(bytes, 1); }

int main(int argc, char **argv) {
  json_set_alloc_funcs(allocate_json, free);
  arx_program_name = "arx bench";
  options_parse(argc, argv);
  if (given.from) return report_on_earlier_run();
  arx_error error;
  if (arx_settings_check(&error)) die_of_usage("%s", error.text);
  launch_ranks();
  results_create(); /* after the fork of --ranks, so that ranks do not share results */
  const bool is_rank_0 = supervisors.rank == 0;
  given.quiet |= !is_rank_0;
  if (is_rank_0) prepare_outputs();
  bool succeeded = supervise();
  manifest_gather();
  if (is_rank_0) succeeded &= write_outputs();
  const int status = arx_finish_output(succeeded ? EXIT_SUCCESS : EXIT_FAILURE);
  team_barrier(&supervisors); /* wait for the outputs: a launcher may end all ranks once one fails */
  for (int rank = 1; is_rank_0 && rank < given.local_ranks; rank++) wait(NULL);
  return status;
}
